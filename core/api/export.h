// The mark for a symbol that has to be visible outside a plugin, whose others are all hidden.
#pragma once

#define TRAINER_API __attribute__((visibility("default")))
