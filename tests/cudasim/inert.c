// What PyCUDA and scikit-cuda need in order to load, beyond what is simulated. build.py adds a REFUSED for each name.
#include <stdio.h>

// 801 is "not supported" in the driver and the runtime, and an unknown error in the libraries.
#define REFUSED(name)                                       \
  int name(void) {                                          \
    fputs("cudasim: " #name " is not simulated\n", stderr); \
    return 801;                                             \
  }

int cudaRuntimeGetVersion(int* version) {
  *version = 13000;
  return 0;
}

const char* cudaGetErrorString(int status) { return "the simulator explains on stderr"; }

int curandGetVersion(int* version) {
  *version = 10400;
  return 0;
}
