// Tell PyTorch of one device with one stream. PyTorch then gives it a thread for backward passes.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "device.h"

namespace hostsim {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

struct Guard : c10::impl::NoOpDeviceGuardImpl<c10::kPrivateUse1> {
  Device getDevice() const override { return kDevice; }
  Device exchangeDevice(Device) const override { return kDevice; }
  Stream getStream(Device) const noexcept override { return Stream(Stream::DEFAULT, kDevice); }
  Stream getDefaultStream(Device) const override { return getStream(kDevice); }
  Stream exchangeStream(Stream) const noexcept override { return getStream(kDevice); }

  // Kernels end before they return, so there is never anything to wait for.
  void record(void**, const Stream&, DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeDevice(DeviceIndex) const override {}
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
};

}  // namespace

Settings hostsim_settings;

extern "C" void hostsim_register() {
  c10::SetAllocator(c10::kPrivateUse1, allocator());
  c10::impl::registerDeviceGuard(c10::kPrivateUse1, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

}  // namespace hostsim
