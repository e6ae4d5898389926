// An operand in a device's memory, flush against a guard page, with poison between and beside its
// elements.
#pragma once

#include <halquant/halquant.h>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/arena.h"
#include "tests/support/case.h"

namespace support {

// The side on which a tensor touches its guard page. Outputs are poisoned with 0xFF at kEnd and
// with another byte at kStart, so that no right answer looks like both.
enum class Edge { kEnd, kStart };

// Describes an operand, with no memory.
hq_tensor tensor_of(const Operand& operand, hq_device device);

class GuardedTensor {
 public:
  GuardedTensor(hq_device device, const Operand& operand, Edge edge);

  const hq_tensor& tensor() const { return tensor_; }

  // Whether load() can take this operand: it has the same name, dtype and layout.
  bool fits(const Operand& operand) const;

  // Writes what the operand holds before a call, which for most outputs is only poison.
  void load(const Operand& operand);

  // What differs from the operand's values or from the poison around them, or nothing.
  std::string mismatches() const;

  bool is_as_loaded() const;

 private:
  // The bytes that are written and checked: the elements in use, and a margin on the unguarded
  // side.
  struct Window {
    int64_t bytes;
    int64_t origin;  // of element 0
    bool operator==(const Window&) const = default;
  };

  static Window window_for(const Operand& operand, Edge edge);
  int64_t row_offset(int64_t row) const;
  int64_t column_step() const;
  std::byte* host_window() const;
  const std::byte* fetch() const;
  const Array* initial_values() const;  // NULL for poison
  std::string wrong_elements(const std::byte* window, const Array& values, bool any_nan) const;
  std::string stray_writes(const std::byte* window) const;

  Operand operand_;
  Edge edge_;
  std::byte poison_;
  Window window_;
  Arena arena_;
  std::optional<Arena> staging_;  // the host's copy of a GPU's window
  std::byte* window_begin_;
  hq_tensor tensor_;
  bool loaded_ = false;
};

}  // namespace support
