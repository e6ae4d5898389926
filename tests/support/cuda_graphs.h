// Streams and graphs, through the CUDA driver. A failure throws.
#pragma once

#include <halquant/halquant.h>

#include <functional>
#include <memory>

namespace support {

using Handle = std::unique_ptr<void, void (*)(void*)>;

Handle make_stream(hq_device device);

// While `enqueue` runs, an allocation or a synchronisation on any thread is an error.
Handle capture(void* stream, const std::function<void()>& enqueue);

Handle instantiate(const Handle& graph);
void replay(const Handle& executable, void* stream);

}  // namespace support
