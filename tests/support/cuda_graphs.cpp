#include "tests/support/cuda_graphs.h"

#include "bench/harness/cuda.h"

namespace support {

using harness::cuda::call;
using harness::cuda::Entry;

Handle make_stream(hq_device device) {
  constexpr unsigned kNonBlocking = 1;
  harness::cuda::use(device);
  void* stream = nullptr;
  call(Entry<void**, unsigned>("cuStreamCreate"), &stream, kNonBlocking);
  return {stream, [](void* handle) { Entry<void*>{"cuStreamDestroy_v2"}(handle); }};
}

Handle capture(void* stream, const std::function<void()>& enqueue) {
  constexpr int kGlobalMode = 0;
  void* graph = nullptr;
  call(Entry<void*, int>("cuStreamBeginCapture_v2"), stream, kGlobalMode);
  enqueue();
  call(Entry<void*, void**>("cuStreamEndCapture"), stream, &graph);
  return {graph, [](void* handle) { Entry<void*>{"cuGraphDestroy"}(handle); }};
}

Handle instantiate(const Handle& graph) {
  void* executable = nullptr;
  call(Entry<void**, void*, uint64_t>("cuGraphInstantiateWithFlags"), &executable, graph.get(), 0);
  return {executable, [](void* handle) { Entry<void*>{"cuGraphExecDestroy"}(handle); }};
}

void replay(const Handle& executable, void* stream) {
  call(Entry<void*, void*>("cuGraphLaunch"), executable.get(), stream);
}

}  // namespace support
