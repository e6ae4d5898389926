// Calls to AscendCL from programs that own their card. All work is on the default stream. A failure
// throws, as does every call but has_card() and release() in a build without CANN.
#pragma once

#include <halquant/halquant.h>

#include <cstddef>
#include <memory>

namespace harness::ascend {

bool has_card();

// Makes the device current on this thread, which the other calls need.
void use(hq_device device);

std::byte* allocate(size_t bytes);
void release(std::byte* memory);

enum class Direction { kToCard, kFromCard, kOnCard };

// It waits for all work on the card, and for the copy.
void copy(void* to, const void* from, size_t bytes, Direction direction);

void enqueue_copy(void* to, const void* from, size_t bytes);
void enqueue_clear(void* memory, size_t bytes);
void synchronize();

// Marks the time at which the card gets this far.
using Event = std::shared_ptr<void>;
Event record();
double seconds_between(const Event& start, const Event& end);

}  // namespace harness::ascend
