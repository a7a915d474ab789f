// Enough of the CUDA driver for the real cuda-bindings to launch a kernel. A module is the path of a CPU build.
#define _GNU_SOURCE
#include <dlfcn.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, NOT_FOUND = 500, CAPTURE_UNSUPPORTED = 900 };

// The stand-in for pycuda sets and reads these.
void* stream_in_use;
int (*replay)(void);
int capturing, refuse_capture, replays;

int cuGetProcAddress_v2(const char* name, void** found) {
    *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    return SUCCESS;
}
int cuDriverGetVersion(int* version) { return *version = 13000, SUCCESS; }
int cuCtxGetDevice(int* device) { return *device = 0, SUCCESS; }
int cuDeviceGetAttribute(int* value, int attribute) { return *value = attribute == 75 ? 8 : 7, SUCCESS; }

int cuModuleLoadData(void** module, const char* path) {
    if (capturing) return CAPTURE_UNSUPPORTED;
    return (*module = dlopen(path, RTLD_NOW)) ? SUCCESS : NOT_FOUND;
}
int cuModuleGetFunction(void** function, void* module, const char* name) {
    *function = dlsym(module, "launch");
    return dlsym(module, name) ? SUCCESS : NOT_FOUND;
}
int cuLaunchKernel(int (*launch)(unsigned, unsigned, void*, void*, void*), unsigned blocks, unsigned grid_y,
                   unsigned grid_z, unsigned threads, unsigned block_y, unsigned block_z, unsigned shared, void* stream,
                   void*** arguments, void** extra) {
    if (grid_y * grid_z * block_y * block_z != 1 || shared || extra || stream != stream_in_use) return INVALID_VALUE;
    return launch(blocks, threads, *arguments[0], *arguments[1], *arguments[2]);
}

int cuStreamBeginCapture(void* stream) { return capturing = 1, stream == stream_in_use ? SUCCESS : INVALID_VALUE; }
int cuStreamEndCapture(void* stream, void** graph) {
    capturing = 0, *graph = stream;
    return refuse_capture ? CAPTURE_UNSUPPORTED : SUCCESS;
}
int cuGraphInstantiateWithFlags(void** executable, void* graph) { return *executable = graph, SUCCESS; }
int cuGraphLaunch(void* executable, void* stream) {
    if (executable != stream) return INVALID_VALUE;
    return ++replays, stream_in_use = stream, replay();
}
int cuGraphDestroy(void) { return SUCCESS; }
int cuGraphExecDestroy(void) { return SUCCESS; }
