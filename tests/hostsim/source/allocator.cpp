// A caching allocator with the block sizes of CUDA's, so that it reserves and fragments in the same way.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "device.h"

namespace hostsim {
namespace {

constexpr size_t kMiB = 1 << 20;
constexpr size_t kSmallSegment = 2 * kMiB;

size_t round_up(size_t size, size_t unit) {
  return (size + unit - 1) / unit * unit;
}

// A file's pages do not count as the process's own, just as a card's do not. Nor does a fork get
// them, so whatever reads a device's memory there crashes.
char* map_segment(size_t size) {
  int file = open(HOSTSIM_FOLDER, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  TORCH_CHECK(file >= 0 && ftruncate(file, size) == 0, "hostsim cannot write in " HOSTSIM_FOLDER);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  TORCH_CHECK(start != MAP_FAILED && madvise(start, size, MADV_DONTFORK) == 0, "hostsim cannot map a file");
  return static_cast<char*>(start);
}

class CachingAllocator : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t wanted) override {
    hostsim_settings.user = hostsim_settings.user ? hostsim_settings.user : getpid();
    TORCH_CHECK(hostsim_settings.user == getpid(), "Cannot re-initialize hostsim in a forked subprocess.");
    char* start = wanted ? take(round_up(wanted, 512)) : nullptr;
    return {start, start, [](void* p) { static_cast<CachingAllocator*>(allocator())->give_back(p); }, kDevice};
  }

  void emptyCache(c10::MempoolId_t = {0, 0}) override {
    std::lock_guard lock(mutex_);
    std::erase_if(blocks_, [this](const auto& entry) {
      const auto& [start, block] = entry;
      if (block.is_used || block.size != block.segment_size) {
        return false;
      }
      munmap(start, block.size);
      reserved().decrease(block.size);
      return true;
    });
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override {
    TORCH_CHECK(hostsim_settings.has_figures, "This allocator does not yet support getDeviceStats.");
    std::lock_guard lock(mutex_);
    return statistics_;
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex) override {
    const Settings& settings = hostsim_settings;
    return {settings.capacity - settings.occupied - reserved().current, settings.capacity};
  }

  void resetPeakStats(c10::DeviceIndex) override {
    allocated().reset_peak();
    reserved().reset_peak();
  }

  bool initialized() override { return hostsim_settings.user != 0; }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  void resetAccumulatedStats(c10::DeviceIndex) override {}

 private:
  struct Block {
    size_t size;
    char* segment;
    size_t segment_size;
    bool is_used = false;
  };
  using Blocks = std::map<char*, Block>;  // by start, so that neighbours are next to each other

  char* take(size_t size) {
    std::lock_guard lock(mutex_);
    auto found = best_fit(size);
    auto& [start, block] = *(found == blocks_.end() ? reserve_for(size) : found);
    size_t rest = block.size - size;
    if (size <= kMiB ? rest > 0 : rest > kMiB) {
      blocks_.emplace(start + size, Block{rest, block.segment, block.segment_size});
      block.size = size;
    }
    block.is_used = true;
    allocated().increase(block.size);
    return start;
  }

  // Small and large tensors never share a segment.
  Blocks::iterator best_fit(size_t size) {
    auto best = blocks_.end();
    for (auto entry = blocks_.begin(); entry != blocks_.end(); ++entry) {
      const Block& block = entry->second;
      bool fits = !block.is_used && block.size >= size && (block.segment_size == kSmallSegment) == (size <= kMiB);
      if (fits && (best == blocks_.end() || block.size < best->second.size)) {
        best = entry;
      }
    }
    return best;
  }

  Blocks::iterator reserve_for(size_t size) {
    const Settings& settings = hostsim_settings;
    size_t segment = size <= kMiB ? kSmallSegment : size < 10 * kMiB ? 20 * kMiB : round_up(size, 2 * kMiB);
    double limit = std::min<double>(settings.fraction * settings.capacity, settings.capacity - settings.occupied);
    if (reserved().current + segment > limit) {
      emptyCache();
    }
    TORCH_CHECK_WITH(
        OutOfMemoryError, reserved().current + segment <= limit,
        "hostsim out of memory. Tried to allocate ", size / kMiB, " MiB. ", allocated().current / kMiB,
        " MiB is allocated, and ", (reserved().current - allocated().current) / kMiB,
        " MiB is reserved but unallocated.");
    char* start = map_segment(segment);
    reserved().increase(segment);
    return blocks_.emplace(start, Block{segment, start, segment}).first;
  }

  void give_back(void* start) {
    std::lock_guard lock(mutex_);
    auto entry = blocks_.find(static_cast<char*>(start));
    entry->second.is_used = false;
    allocated().decrease(entry->second.size);
    join_with_next(entry);
    if (entry != blocks_.begin()) {
      join_with_next(std::prev(entry));
    }
  }

  void join_with_next(Blocks::iterator entry) {
    auto next = std::next(entry);
    Block& block = entry->second;
    if (next != blocks_.end() && !block.is_used && !next->second.is_used && next->second.segment == block.segment) {
      block.size += next->second.size;
      blocks_.erase(next);
    }
  }

  c10::CachingAllocator::Stat& allocated() { return statistics_.allocated_bytes[0]; }
  c10::CachingAllocator::Stat& reserved() { return statistics_.reserved_bytes[0]; }

  Blocks blocks_;
  c10::CachingDeviceAllocator::DeviceStats statistics_;
  std::recursive_mutex mutex_;
};

}  // namespace

c10::DeviceAllocator* allocator() {
  static auto* instance = new CachingAllocator;  // never destroyed: tensors can outlive static objects
  return instance;
}

}  // namespace hostsim
