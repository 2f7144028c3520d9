#include "loader/elf_section.h"

#include <elf.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <system_error>
#include <vector>

#include <trainer/api/error.h>

namespace trainer {
namespace {

constexpr uint64_t largest_read = 4U << 20U;
constexpr const char* damaged = "it is cut short or damaged; build or copy it again";

/// Every offset and count comes from the file, so each read is checked against its size.
class CheckedReader {
 public:
  explicit CheckedReader(const std::filesystem::path& file) {
    std::error_code error;
    size_ = std::filesystem::file_size(file, error);
    if (!error) {
      stream_.open(file, std::ios::binary);
      error.assign(stream_ ? 0 : errno, std::generic_category());
    }
    if (error) {
      throw Refusal("it cannot be read: " + error.message());
    }
  }

  uint64_t size() const { return size_; }

  template <class T>
  std::vector<T> read(uint64_t offset, uint64_t count) {
    if (count > largest_read / sizeof(T) || offset > size_ || count * sizeof(T) > size_ - offset) {
      throw Refusal(damaged);
    }
    std::vector<T> items(count);
    stream_.seekg(static_cast<std::streamoff>(offset));
    if (!stream_.read(reinterpret_cast<char*>(items.data()),
                      static_cast<std::streamsize>(count * sizeof(T)))) {
      throw Refusal(damaged);
    }
    return items;
  }

  std::string contents(const Elf64_Shdr& section) {
    const std::vector<char> bytes = read<char>(section.sh_offset, section.sh_size);
    return {bytes.begin(), bytes.end()};
  }

 private:
  std::ifstream stream_;
  uint64_t size_ = 0;
};

Elf64_Ehdr read_header(CheckedReader& reader) {
  if (reader.size() >= sizeof(Elf64_Ehdr)) {
    const Elf64_Ehdr header = reader.read<Elf64_Ehdr>(0, 1).front();
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
        header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_ident[EI_DATA] == ELFDATA2LSB &&
        header.e_type == ET_DYN) {
      return header;
    }
  }
  throw Refusal("it is not a 64-bit ELF shared library");
}

}  // namespace

std::optional<std::string> read_elf_section(const std::filesystem::path& file,
                                            std::string_view name) {
  CheckedReader reader(file);
  const Elf64_Ehdr header = read_header(reader);
  if (header.e_shnum == 0) {
    return std::nullopt;
  }
  if (header.e_shentsize != sizeof(Elf64_Shdr) || header.e_shstrndx >= header.e_shnum) {
    throw Refusal(damaged);
  }
  const std::vector<Elf64_Shdr> sections = reader.read<Elf64_Shdr>(header.e_shoff, header.e_shnum);
  const std::string names = reader.contents(sections[header.e_shstrndx]);
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_name < names.size() && name == names.c_str() + section.sh_name) {
      return reader.contents(section);
    }
  }
  return std::nullopt;
}

}  // namespace trainer
