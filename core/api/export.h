#pragma once

/// Marks what the API and SDK libraries export; everything else is hidden.
#define TRAINER_API __attribute__((visibility("default")))
