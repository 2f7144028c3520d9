// The built-in components that the program chooses when the user names none.
#pragma once

#include "loader/catalog.h"

namespace trainer {

DefaultComponents default_components();

}  // namespace trainer
