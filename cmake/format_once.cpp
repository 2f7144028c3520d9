#include "format_once.h"

#ifdef TRAINER_FORMAT_MACHINERY
template TRAINER_FORMAT_MACHINERY;
#endif
