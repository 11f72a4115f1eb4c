/* A stand-in for the CUDA runtime, the CUDA driver and NVML, as far as NCCL and the agent call them.
 *
 * "Device" memory is host memory, and kernels compute nothing. A stream is finished when NCCL's proxy has nothing to do.
 * STANDIN_GPUS is the number of GPUs. With STANDIN_NVLINK=1 an NVSwitch joins them; without it they have no peer access.
 * STANDIN_ALLOC_ERROR and STANDIN_STREAM_ERROR are what cuMemAlloc and a finished stream return.
 * A function that ignores its last arguments leaves them out, which the x86-64 calling convention allows.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, NVML_NOT_SUPPORTED, INVALID_DEVICE = 101, CALL_FAILED = 304, NOT_READY = 600 };
enum { DRIVER = 13000, MAJOR = 9, FIRST_BUS = 0x1a, FIRST_CARD_BUS = 0x40, GRANULE = 2 << 20, MOST_BLOCKS = 1 << 14 };

#define DOES_NOTHING(name) int name(void) { return OK; }
#define GIVES(name, type, value) int name(type *out) { *out = value; return OK; }
#define SAYS(name) const char *name(void) { return "refused by the stand-in GPU"; }

void attach_to_nccl(void), keep_results(void);

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static int gpus(void) { return setting("STANDIN_GPUS", 1); }
static int nvlink(void) { return setting("STANDIN_NVLINK", 0); }

/* Devices */

static __thread int current;

DOES_NOTHING(cudaGetLastError) DOES_NOTHING(cudaDeviceSetLimit)
DOES_NOTHING(cudaDeviceEnablePeerAccess) SAYS(cudaGetErrorString) SAYS(cudaGetErrorName)
GIVES(cudaDriverGetVersion, int, DRIVER) GIVES(cuDriverGetVersion, int, DRIVER) GIVES(cudaRuntimeGetVersion, int, DRIVER)
GIVES(cudaGetDeviceCount, int, gpus()) GIVES(cuDeviceGetCount, int, gpus()) GIVES(cudaDeviceCanAccessPeer, int, nvlink())
GIVES(cudaGetDevice, int, current) GIVES(cuCtxGetDevice, int, current) GIVES(cuCtxGetCurrent, long, current + 1)

int cudaSetDevice(int device) { return device < gpus() ? (current = device, OK) : INVALID_DEVICE; }
int cuInit(void) { return attach_to_nccl(), OK; }
int cuDevicePrimaryCtxRetain(long *context, int device) { *context = device + 1; return OK; }
int cuCtxSetCurrent(long context) { return context ? cudaSetDevice(context - 1) : OK; }
int cuDeviceGetName(char *name, int size) { snprintf(name, size, "Stand-in GPU"); return OK; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return OK; }
int cuGetErrorString(int error, const char **text) { *text = cudaGetErrorString(); return OK; }
int cuGetErrorName(int error, const char **text) { return cuGetErrorString(error, text); }
int cuDeviceGetPCIBusId(char *id, int size, int device) {
    snprintf(id, size, "0000:%02X:00.0", FIRST_BUS + device);
    return OK;
}
int cudaDeviceGetPCIBusId(char *id, int size, int device) { return cuDeviceGetPCIBusId(id, size, device); }

int cuDeviceGetUuid(char uuid[16], int device) {
    memset(uuid, 0, 16);
    gethostname(uuid, 15);
    uuid[15] = device;
    return OK;
}

int cuDeviceGetAttribute(int *value, int which, int device) {
    switch (which) {
    case 16: *value = 132; break;       /* multiprocessors */
    case 75: *value = MAJOR; break;     /* compute capability */
    case 97: *value = 227 << 10; break; /* shared memory per block */
    case 102: *value = 1; break;        /* the cuMem calls work */
    default: *value = 0;                /* among these: GPUDirect RDMA, DMA-BUF, multicast and fabric handles */
    }
    return OK;
}
int cudaDeviceGetAttribute(int *value, int which, int device) { return cuDeviceGetAttribute(value, which, device); }

/* CUDA 12 and 13 agree on how the properties begin. The rest stays zero. */
struct properties { char name[256], uuid[16], luid[16]; size_t memory; char rest[704]; };

int cudaGetDeviceProperties(struct properties *out, int device) {
    *out = (struct properties){.name = "Stand-in GPU", .memory = 80UL << 30};
    return cuDeviceGetUuid(out->uuid, device);
}
int cudaGetDeviceProperties_v2(struct properties *out, int device) { return cudaGetDeviceProperties(out, device); }

/* NCCL finds the driver's functions through the runtime. */
int cudaGetDriverEntryPoint(const char *name, void **function, long flags, int *missing) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (missing) *missing = !*function;
    return OK;
}
int cudaGetDriverEntryPointByVersion(const char *name, void **function, int version, long flags, int *missing) {
    return cudaGetDriverEntryPoint(name, function, flags, missing);
}

/* Memory. It is never freed, and what another process imports is a fresh block: only kernels would notice. */

static struct block { char *base; size_t size; int pinned; unsigned long stamped; } blocks[MOST_BLOCKS];
static _Atomic int block_count;

static int allocate(void **out, size_t size, int pinned) {
    int at = block_count++;
    *out = mmap(NULL, size ?: 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (at >= MOST_BLOCKS || *out == MAP_FAILED) return OUT_OF_MEMORY;
    blocks[at].base = *out, blocks[at].size = size;
    __atomic_store_n(&blocks[at].pinned, pinned, __ATOMIC_RELEASE);
    return OK;
}

int cuMemGetAddressRange(char **base, size_t *size, char *address) {
    for (int at = 0; at < block_count && at < MOST_BLOCKS; at++) {
        if (address < blocks[at].base || address >= blocks[at].base + blocks[at].size) continue;
        if (base) *base = blocks[at].base;
        if (size) *size = blocks[at].size;
        return OK;
    }
    return INVALID_VALUE;
}

int cudaMalloc(void **out, size_t size) { return allocate(out, size, 0); }
int cudaHostAlloc(void **out, size_t size) { return allocate(out, size, 1); }
int cudaMallocAsync(void **out, size_t size) { return cudaMalloc(out, size); }
int cudaMallocFromPoolAsync(void **out, size_t size) { return cudaMalloc(out, size); }
int cuMemAddressReserve(void **out, size_t size) { return cudaMalloc(out, size); }
int cudaIpcOpenMemHandle(void **out) { return cudaMalloc(out, 1 << 30); }
int cudaHostGetDevicePointer(void **out, void *host) { *out = host; return OK; }
int cudaMemcpy(void *to, void *from, size_t size) { memmove(to, from, size); return OK; }
int cudaMemcpyAsync(void *to, void *from, size_t size) { return cudaMemcpy(to, from, size); }
int cudaMemset(void *to, int value, size_t size) { memset(to, value, size); return OK; }
int cudaMemsetAsync(void *to, int value, size_t size) { return cudaMemset(to, value, size); }
int cuMemAlloc_v2(void **out, size_t size) { return keep_results(), setting("STANDIN_ALLOC_ERROR", OK) ?: cudaMalloc(out, size); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return cudaMemcpy(to, from, size); }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { return cudaMemcpy(to, from, size); }
int cuMemExportToShareableHandle(int *fd) { return (*fd = open("/dev/null", O_RDONLY)) < 0 ? CALL_FAILED : OK; }

GIVES(cuMemCreate, long, 1) GIVES(cuMemRetainAllocationHandle, long, 1) GIVES(cuMemImportFromShareableHandle, long, 1)
GIVES(cuMemGetAllocationGranularity, size_t, GRANULE) GIVES(cudaMemPoolCreate, long, 1)
DOES_NOTHING(cuMemMap) DOES_NOTHING(cuMemSetAccess) DOES_NOTHING(cuMemUnmap) DOES_NOTHING(cuMemRelease)
DOES_NOTHING(cuMemAddressFree) DOES_NOTHING(cudaFree) DOES_NOTHING(cudaFreeAsync) DOES_NOTHING(cudaFreeHost)
DOES_NOTHING(cudaHostRegister) DOES_NOTHING(cudaHostUnregister) DOES_NOTHING(cudaIpcGetMemHandle)
DOES_NOTHING(cudaIpcCloseMemHandle) DOES_NOTHING(cudaMemPoolSetAttribute) DOES_NOTHING(cudaMemPoolDestroy)

/* In place of kernels. NCCL's proxy thread sends what a kernel puts into a connection's slots, and waits for a kernel to
 * empty the slots that it received. So one thread calls every slot full on the way out and empty on the way in.
 * A connection is a pinned block: the slots of the protocols LL, LL128 and Simple, and then these two pages.
 */

enum { SLOTS = 8, MESSAGE = 16 << 10, LL_SLOT = 64 << 10, LL128_SLOT = 600 << 10, EMPTY = -1 };
static const unsigned long ENDLESS = 1UL << 62;

struct counters {
    _Alignas(4096) _Atomic unsigned long head; /* steps that were taken out of the slots */
    _Alignas(4096) _Atomic unsigned long tail; /* steps that were put in */
    _Alignas(128) _Atomic long slots[4 * SLOTS]; /* 3 words each, or 4 in late releases; the last but one is the size */
};

/* LL and LL128 send a slot only when its flags hold the number of its step. */
static void stamp(struct block *block, unsigned long head) {
    if (block->stamped == head + 1 || block->size < SLOTS * (LL_SLOT + LL128_SLOT)) return;
    block->stamped = head + 1;
    for (unsigned long step = head; step < head + SLOTS; step++) {
        unsigned *ll = (void *)(block->base + step % SLOTS * LL_SLOT);
        unsigned long *ll128 = (void *)(block->base + SLOTS * LL_SLOT + step % SLOTS * LL128_SLOT);
        for (size_t at = 0; at < MESSAGE / sizeof *ll; at++) ll[at] = step + 1;
        for (size_t at = 0; at < MESSAGE / sizeof *ll128; at++) ll128[at] = step + 1;
    }
}

static void serve(struct block *block) {
    struct counters *counters = (struct counters *)(block->base + block->size) - 1;
    unsigned long tail = counters->tail, untouched = 0;
    if (tail && tail != ENDLESS) { /* the proxy counts it up, so this one receives */
        counters->head = tail;
        return;
    }
    int words = counters->slots[4 * SLOTS - 2] ? 4 : 3;
    for (int at = words - 2; at < words * SLOTS; at += words) {
        if (counters->slots[at] != EMPTY) continue;
        atomic_compare_exchange_strong(&counters->tail, &untouched, ENDLESS);
        counters->slots[at] = MESSAGE;
    }
    if (counters->tail == ENDLESS) stamp(block, counters->head);
}

static _Atomic int server;

static void *serve_all(void *unused) {
    server = gettid();
    for (;; usleep(2000))
        for (struct block *block = blocks; block < blocks + block_count; block++)
            if (block->pinned && block->size >= sizeof(struct counters) && block->size % 4096 == 0) serve(block);
    return unused;
}

static void start_serving(void) { pthread_t thread; pthread_create(&thread, NULL, serve_all, NULL); }

int cuLaunchKernel(void) { static pthread_once_t once; return pthread_once(&once, start_serving); }
int cuLaunchKernelEx(void) { return cuLaunchKernel(); }
int cudaLaunchKernel(void) { return cuLaunchKernel(); }
int cudaLaunchKernelExC(void) { return cuLaunchKernel(); }

/* NCCL spins while it waits. Here it naps, so that many ranks can share a few cores. */

static _Atomic long naps_begun, naps_ended;

static void nap(int microseconds) { naps_begun++, usleep(microseconds), naps_ended++; }
static long napping(long result) {
    if (result < 0 && errno == EAGAIN) nap(500), errno = EAGAIN;
    return result;
}
long in_nccl_recv(int fd, void *to, size_t size, int flags) {
    return napping(syscall(SYS_recvfrom, fd, to, size, flags, 0L, 0L));
}
int in_nccl_accept(int fd, void *address, void *size) { return napping(syscall(SYS_accept, fd, address, size)); }
int in_nccl_sched_yield(void) { return nap(1000), OK; }

/* A proxy thread with work runs or naps, and one without sleeps on a condition. This holds however busy the machine is. */
static int others_are_asleep(void) {
    long ended = naps_ended;
    int awake = 0;
    DIR *threads = opendir("/proc/self/task");
    for (struct dirent *entry; threads && !awake && (entry = readdir(threads));) {
        int id = atoi(entry->d_name);
        if (!id || id == gettid() || id == server) continue;
        char path[64], state = 'S';
        sprintf(path, "/proc/self/task/%d/stat", id);
        FILE *stat = fopen(path, "r");
        if (stat) fscanf(stat, "%*d (%*[^)]) %c", &state), fclose(stat);
        awake = state != 'S';
    }
    if (threads) closedir(threads);
    return !awake && naps_begun == ended;
}

int cuStreamQuery(void) {
    return others_are_asleep() && (usleep(200), others_are_asleep()) ? setting("STANDIN_STREAM_ERROR", OK) : NOT_READY;
}

/* A Soft-RoCE card has no device in sysfs, and NCCL cannot place it without one. This gives rxeK a PCI bus of its own. */
char *in_nccl_realpath(const char *path, char *into) {
    char *found = canonicalize_file_name(path);
    int card, end = 0;
    sscanf(path, "/sys/class/infiniband/rxe%d/device%n", &card, &end);
    if (!found && end && !path[end]) asprintf(&found, "/standin/0000:%02x:00.0", FIRST_CARD_BUS + card);
    if (!found && !fnmatch("/standin/*/subsystem", path, FNM_PATHNAME)) found = strdup("/sys/bus/pci");
    if (found && into) strcpy(into, found), free(found), found = into;
    return found;
}

/* Streams and events */

GIVES(cudaStreamCreateWithFlags, long, 1) GIVES(cudaEventCreate, long, 1) GIVES(cudaEventCreateWithFlags, long, 1)
GIVES(cudaGetFuncBySymbol, long, 1)
DOES_NOTHING(cudaStreamDestroy) DOES_NOTHING(cudaStreamSynchronize) DOES_NOTHING(cudaStreamWaitEvent)
DOES_NOTHING(cudaEventDestroy) DOES_NOTHING(cudaEventSynchronize) DOES_NOTHING(cudaEventRecord) DOES_NOTHING(cudaEventQuery)
DOES_NOTHING(cudaDeviceSynchronize) DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)
DOES_NOTHING(cudaFuncGetAttributes) DOES_NOTHING(cudaFuncSetAttribute)

int cudaLaunchHostFunc(long stream, void (*function)(void *), void *argument) { function(argument); return OK; }
int cudaStreamGetId(long stream, long *id) { *id = stream; return OK; }
int cudaStreamIsCapturing(long stream, int *capturing) { *capturing = 0; return OK; }
int cudaStreamGetCaptureInfo(long stream, int *capturing) { return cudaStreamIsCapturing(stream, capturing); }
int cudaStreamGetCaptureInfo_v2(long stream, int *capturing) { return cudaStreamIsCapturing(stream, capturing); }
int cudaStreamGetCaptureInfo_v3(long stream, int *capturing) { return cudaStreamIsCapturing(stream, capturing); }

/* NVML. A device's handle is its index plus one. */

struct pci { char id[16]; int domain, bus, more[3]; char long_id[32]; };
struct field { unsigned id, scope; long times[2]; int type, status; long value; };
enum { FIELD_NVLINK_STATE = 165, FIELD_NVLINK_COUNT = 91, LINKS = 18 };

DOES_NOTHING(nvmlInit) DOES_NOTHING(nvmlInit_v2) DOES_NOTHING(nvmlShutdown) SAYS(nvmlErrorString)
GIVES(nvmlDeviceGetCount, int, gpus()) GIVES(nvmlDeviceGetCount_v2, int, gpus())

int nvmlSystemGetDriverVersion(char *version) { strcpy(version, "580.0"); return OK; }
int nvmlDeviceGetCurrPcieLinkGeneration(long device, int *generation) { *generation = 5; return OK; }
int nvmlDeviceGetCurrPcieLinkWidth(long device, int *lanes) { *lanes = 16; return OK; }
int nvmlDeviceGetHandleByIndex(int index, long *device) { *device = index + 1; return OK; }
int nvmlDeviceGetHandleByIndex_v2(int index, long *device) { return nvmlDeviceGetHandleByIndex(index, device); }
int nvmlDeviceGetHandleByPciBusId(const char *id, long *device) {
    return nvmlDeviceGetHandleByIndex(strtol(strchr(id, ':') + 1, NULL, 16) - FIRST_BUS, device);
}
int nvmlDeviceGetCudaComputeCapability(long device, int *major, int *minor) { *major = MAJOR, *minor = 0; return OK; }
int nvmlDeviceGetP2PStatus(long one, long other, int kind, int *refused) { *refused = !nvlink(); return OK; }
int nvmlDeviceGetNvLinkState(long device, int link, int *up) {
    *up = 1;
    return nvlink() && link < LINKS ? OK : NVML_NOT_SUPPORTED;
}
int nvmlDeviceGetNvLinkCapability(long device, int link, int kind, int *has) {
    return nvmlDeviceGetNvLinkState(device, link, has);
}

static int on_bus(struct pci *out, unsigned char bus) {
    *out = (struct pci){.bus = bus};
    sprintf(out->id, "0000:%02X:00.0", bus), sprintf(out->long_id, "00000000:%02X:00.0", bus);
    return OK;
}
int nvmlDeviceGetPciInfo_v3(long device, struct pci *out) { return on_bus(out, FIRST_BUS + device - 1); }
/* NCCL takes an address that sysfs does not list for an NVSwitch. */
int nvmlDeviceGetNvLinkRemotePciInfo(long device, int link, struct pci *out) { return on_bus(out, 0xf0); }

int nvmlDeviceGetFieldValues(long device, int count, struct field *fields) {
    for (struct field *field = fields; field < fields + count; field++) {
        int known = field->id == FIELD_NVLINK_STATE || field->id == FIELD_NVLINK_COUNT;
        field->value = field->id == FIELD_NVLINK_COUNT ? LINKS : 1;
        field->status = known && nvlink() ? OK : NVML_NOT_SUPPORTED;
    }
    return OK;
}
