#include <trainer/api/export.h>
