// A PyTorch device for tests. Its memory is the host's, and its kernels are the CPU's. It is no GPU.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

namespace hostsim {

inline const c10::Device kDevice(c10::kPrivateUse1, 0);

// Python reads and writes this through ctypes. Keep `Settings` in backend.py the same.
struct Settings {
  size_t capacity = size_t{4} << 30;
  size_t occupied = 0;        // by other programs
  double fraction = 1;        // of the capacity that this process may reserve
  bool has_figures = true;    // CUDA's pluggable allocators have none
  bool has_kernels = true;    // a card that is too old for the wheel has none
  bool skips_work = false;    // steps then take no longer than on a fast GPU, and results are zero
  int user = 0;               // the process that first allocated. As with CUDA, its forks cannot.
};

extern "C" Settings hostsim_settings;

c10::DeviceAllocator* allocator();

}  // namespace hostsim
