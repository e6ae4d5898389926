#include "bench/harness/ascend.h"
#include "bench/harness/device.h"

namespace harness {
namespace {

class AscendDevice final : public Device {
 public:
  explicit AscendDevice(hq_device device) : context_(device) { ascend::use(device); }

  const halquant::Context& context() const override { return context_; }

  void copy(std::byte* to, const std::byte* from, size_t bytes, size_t /*way*/) override {
    ascend::enqueue_copy(to, from, bytes);
  }

  void clear(std::byte* memory, size_t bytes) override { ascend::enqueue_clear(memory, bytes); }

  // The untimed round lets the host get ahead of the card.
  std::vector<double> time(std::span<const Step> steps) override {
    for (const Step& step : steps) step();
    std::vector events{ascend::record()};
    for (const Step& step : steps) {
      step();
      events.push_back(ascend::record());
    }
    wait();
    std::vector<double> seconds(steps.size());
    for (size_t n = 0; n < steps.size(); n++) {
      seconds[n] = ascend::seconds_between(events[n], events[n + 1]);
    }
    return seconds;
  }

  void wait() override { ascend::synchronize(); }

  // Over five times the L2 cache of an A2.
  size_t uncached_bytes() const override { return size_t{1} << 30; }

 private:
  halquant::Context context_;
};

}  // namespace

std::unique_ptr<Device> open_ascend(hq_device device) {
  return std::make_unique<AscendDevice>(device);
}

}  // namespace harness
