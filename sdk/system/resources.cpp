#include <trainer/sdk/system/resources.h>
