#include <exception>

#include "bench/harness/cuda.h"
#include "bench/harness/device.h"

namespace harness {
namespace {

class Event {
 public:
  Event() {
    static const cuda::Entry<void**, unsigned> create{"cuEventCreate"};
    cuda::call(create, &handle_, 0U);
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() {
    static const cuda::Entry<void*> destroy{"cuEventDestroy_v2"};
    destroy(handle_);
  }

  void record(void* stream) {
    static const cuda::Entry<void*, void*> enqueue{"cuEventRecord"};
    cuda::call(enqueue, handle_, stream);
  }

  double seconds_since(const Event& start) const {
    static const cuda::Entry<float*, void*, void*> elapsed{"cuEventElapsedTime"};
    float milliseconds = 0;
    cuda::call(elapsed, &milliseconds, start.handle_, handle_);
    return milliseconds / 1e3;
  }

 private:
  void* handle_ = nullptr;
};

// The driver's handle, with the entry point that destroys it.
std::shared_ptr<void> owned(void* handle, const char* destroy) {
  return {handle, [destroy](void* ended) { cuda::Entry<void*>{destroy}(ended); }};
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(hq_device device) : context_(device) { cuda::use(device); }

  const halquant::Context& context() const override { return context_; }

  void copy(std::byte* to, const std::byte* from, size_t bytes, size_t /*way*/) override {
    static const cuda::Entry<void*, const void*, size_t, void*> enqueue{"cuMemcpyDtoDAsync_v2"};
    cuda::call(enqueue, to, from, bytes, context_.stream);
  }

  void clear(std::byte* memory, size_t bytes) override {
    static const cuda::Entry<void*, unsigned, size_t, void*> enqueue{"cuMemsetD32Async"};
    cuda::call(enqueue, memory, 0U, bytes / 4, context_.stream);
  }

  std::vector<double> time(std::span<const Step> steps) override {
    std::vector<Event> events(steps.size() + 1);
    // While the GPU works through an untimed round the host gets ahead of it, so that the timed
    // round never waits for a launch.
    for (const Step& step : steps) step();
    events[0].record(context_.stream);
    for (size_t i = 0; i < steps.size(); i++) {
      steps[i]();
      events[i + 1].record(context_.stream);
    }
    wait();
    std::vector<double> seconds(steps.size());
    for (size_t i = 0; i < steps.size(); i++) seconds[i] = events[i + 1].seconds_since(events[i]);
    return seconds;
  }

  // A CUDA graph. The default stream cannot be captured, but can run the result.
  Step recorded(const Step& step) override {
    using cuda::Entry;
    constexpr unsigned kNonBlocking = 1;
    constexpr int kGlobalMode = 0;
    void* handle = nullptr;
    cuda::call(Entry<void**, unsigned>("cuStreamCreate"), &handle, kNonBlocking);
    const auto stream = owned(handle, "cuStreamDestroy_v2");
    cuda::call(Entry<void*, int>("cuStreamBeginCapture_v2"), stream.get(), kGlobalMode);
    context_.stream = stream.get();
    std::exception_ptr failure;
    try {
      step();
    } catch (...) {
      failure = std::current_exception();
    }
    context_.stream = nullptr;
    cuda::call(Entry<void*, void**>("cuStreamEndCapture"), stream.get(), &handle);
    const auto graph = owned(handle, "cuGraphDestroy");
    if (failure) std::rethrow_exception(failure);
    cuda::call(Entry<void**, void*, uint64_t>("cuGraphInstantiateWithFlags"), &handle, graph.get(),
               0);
    return [executable = owned(handle, "cuGraphExecDestroy")] {
      static const Entry<void*, void*> launch{"cuGraphLaunch"};
      cuda::call(launch, executable.get(), nullptr);
    };
  }

  void wait() override { cuda::synchronize(context_.device); }

  // About twenty times the L2 cache of an H100.
  size_t uncached_bytes() const override { return size_t{1} << 30; }

 private:
  halquant::Context context_;
};

}  // namespace

std::unique_ptr<Device> open_cuda(hq_device device) { return std::make_unique<CudaDevice>(device); }

}  // namespace harness
