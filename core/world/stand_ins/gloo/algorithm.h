// A stand-in; see gloo/context.h.
#pragma once
