/* The calls that PyTorch makes to the CUDA runtime and the driver, answered with host memory and a virtual clock. */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "machine.h"

struct machine machine;
static __thread int current; /* the card that this thread has selected */

/* Time. The host's clock moves only when the host calls CUDA or waits for it, so every run gives the same times. */

#define QUEUE_LENGTH 1024 /* a launch waits while this many are pending */
static const double LAUNCH_MS = 0.2, CALL_MS = 0.002;
static double host_ms;
static struct { double ends_ms[QUEUE_LENGTH], idle_ms; unsigned launches; } queues[MOST_CARDS];

static double later(double a, double b) { return a > b ? a : b; }

double read_clock_ms(void) { return host_ms += CALL_MS; }

void launch(int card, double kernel_ms) {
  double *slot = &queues[card].ends_ms[queues[card].launches++ % QUEUE_LENGTH];
  host_ms = later(host_ms, *slot) + LAUNCH_MS;
  *slot = queues[card].idle_ms = later(host_ms, queues[card].idle_ms) + kernel_ms;
}

/* Cards */

cudaError_t cudaGetDeviceCount(int *count) {
  *count = machine.visible_cards;
  if (machine.driver_version < CUDART_VERSION / 1000 * 1000) return cudaErrorInsufficientDriver;
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int card) {
  *properties = (struct cudaDeviceProp){
      .major = machine.capabilities[card] / 10,
      .minor = machine.capabilities[card] % 10,
      .totalGlobalMem = machine.memory_bytes,
      .integrated = machine.is_integrated,
      .l2CacheSize = 4 << 20,
      .multiProcessorCount = 16,
      .maxThreadsPerMultiProcessor = 2048,
      .maxThreadsPerBlock = 1024,
      .warpSize = 32,
      .uuid = {{card}},
  };
  sprintf(properties->name, "Simulated GPU %d.%d", properties->major, properties->minor);
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) { *version = machine.driver_version; return cudaSuccess; }
cudaError_t cudaGetDevice(int *card) { *card = current; return cudaSuccess; }
cudaError_t cudaSetDevice(int card) { current = card; return cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr name, int card) { *value = 0; return cudaSuccess; }
cudaError_t cudaGetLastError(void) { return cudaSuccess; }
cudaError_t cudaPeekAtLastError(void) { return cudaSuccess; }

/* Memory. Pages that nothing writes to cost nothing, so a card can be far larger than the host. */

#define HEADER_BYTES 4096
struct header { size_t bytes; int card; };
static size_t used_bytes[MOST_CARDS];

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
  *total_bytes = machine.memory_bytes;
  *free_bytes = used_bytes[current] < *total_bytes ? *total_bytes - used_bytes[current] : 0;
  if (machine.is_integrated) *free_bytes = 0; /* as when the page cache has filled the memory */
  return cudaSuccess;
}

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
  if (used_bytes[current] + bytes > machine.memory_bytes && !machine.spills) return cudaErrorMemoryAllocation;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  struct header *header = mmap(NULL, HEADER_BYTES + bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (header == MAP_FAILED) return cudaErrorMemoryAllocation;
  *header = (struct header){bytes, current};
  used_bytes[current] += bytes;
  *pointer = (char *)header + HEADER_BYTES;
  return cudaSuccess;
}

cudaError_t cudaFree(void *pointer) {
  if (!pointer) return cudaSuccess;
  struct header *header = (struct header *)((char *)pointer - HEADER_BYTES);
  used_bytes[header->card] -= header->bytes;
  munmap(header, HEADER_BYTES + header->bytes);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned flags) { *pointer = malloc(bytes); return cudaSuccess; }
cudaError_t cudaFreeHost(void *pointer) { free(pointer); return cudaSuccess; }

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream) {
  memmove(to, from, bytes);
  return cudaSuccess;
}

/* Graphs. Only the state of a capture is here; kernels.py records and replays the kernels. */

static struct { cudaStream_t stream; unsigned long long id; int is_spoiled; } capture;
static void *const HANDLE = &capture; /* for objects that need only be non-null */

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  capture.stream = stream;
  capture.id++;
  capture.is_spoiled = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  capture.stream = NULL;
  *graph = HANDLE;
  return capture.is_spoiled ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
  *status = stream && stream == capture.stream ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **nodes, const cudaGraphEdgeData **edges,
                                     size_t *node_count) {
  if (id) *id = capture.id;
  if (graph) *graph = HANDLE;
  if (node_count) *node_count = 0;
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *runnable, cudaGraph_t graph, unsigned long long flags) {
  *runnable = HANDLE;
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) { *count = 1; return cudaSuccess; }
cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) { return cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) { return cudaSuccess; }
cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) { return cudaSuccess; }

/* Streams and events. All the streams of a card share its one queue. */

struct CUevent_st { double ms; };

static cudaError_t wait_until(double ms) {
  if (capture.stream) {
    capture.is_spoiled = 1;
    return cudaErrorStreamCaptureUnsupported;
  }
  host_ms = later(read_clock_ms(), ms);
  return cudaSuccess;
}

static cudaError_t has_passed(double ms) { return ms <= read_clock_ms() ? cudaSuccess : cudaErrorNotReady; }

cudaError_t cudaDeviceSynchronize(void) { return wait_until(queues[current].idle_ms); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return cudaDeviceSynchronize(); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return has_passed(queues[current].idle_ms); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) { return cudaSuccess; }
cudaError_t cudaDeviceGetStreamPriorityRange(int *low, int *high) { *low = 0, *high = -1; return cudaSuccess; }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
  *stream = malloc(1);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  *event = calloc(1, sizeof **event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->ms = later(read_clock_ms(), queues[current].idle_ms);
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  *ms = end->ms - start->ms;
  return has_passed(end->ms);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return has_passed(event->ms); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait_until(event->ms); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { free(event); return cudaSuccess; }

/* The driver. PyTorch looks up many of its functions, and needs answers from these few. */

int cuInit(unsigned flags) { return 0; }
int cuCtxGetCurrent(void **context) { *context = HANDLE; return 0; }
int cuDevicePrimaryCtxGetState(int card, unsigned *flags, int *is_active) { *flags = 0, *is_active = 1; return 0; }
static int succeed(void) { return 0; }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult *result) {
  *function = succeed;
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}
