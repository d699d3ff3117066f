// An interpreter for the PTX that NVRTC makes. It runs the 32 lanes of a warp together, one instruction at a time.
#pragma once

#include <array>

#include "../driver/driver.h"

namespace ptx {

constexpr int LANES = 32;
using Row = std::array<u64, LANES>;  // one register of a warp. Bits above its type's width mean nothing.
using Tokens = std::vector<std::string>;

// The first rows of the register file. Literals get rows too, so every operand is a row.
enum Special {
  TID,
  NTID = TID + 3,
  CTAID = NTID + 3,
  NCTAID = CTAID + 3,
  LANEID = NCTAID + 3,
  CARRY,
  TRUE,
  SINK,
  SPECIALS
};

// Generic addresses of shared and local memory. Parameters are kept in local memory.
constexpr u64 SHARED_WINDOW = u64(1) << 60, LOCAL_WINDOW = u64(1) << 61;

struct Type {
  char kind = 'b';  // b, u, s, f or p
  int bits = 64;

  u64 extend(u64 x) const {
    return kind == 's' ? u64(i64(x << (64 - bits)) >> (64 - bits)) : x << (64 - bits) >> (64 - bits);
  }
};

struct Instruction;
using Arithmetic = void (*)(const Instruction&, Row* registers, u32 lanes);

enum class Kind {
  Compute,
  Load,
  Store,
  Atomic,
  Branch,
  Call,
  Return,
  Exit,
  Barrier,
  Shuffle,
  Vote,
  WarpSync,
  Multiply,
  LoadMatrices,
  ActiveMask,
  Trap
};

struct Instruction {
  Kind kind = Kind::Compute;
  std::string name;            // such as "add"
  std::set<std::string> tags;  // such as "rn" and "global"
  Type type, source;           // the first and last types that it names
  std::vector<int> rows;       // its operands in the order written, flattened; an address is its base
  int guard = TRUE;
  bool negated = false;

  Arithmetic compute = nullptr;
  int rounding = 0;   // an FE_ mode
  int relations = 0;  // for a comparison, the Relations under which it holds
  int target = 0;     // of a branch or call
  int base = 0;       // the row that holds an address
  i64 offset = 0;
  u64 window = 0;          // of the address space
  bool unordered = false;  // an access that may race, such as a volatile one

  bool has(const char* tag) const { return tags.count(tag); }
};

struct Slot {
  size_t offset, size;

  size_t end() const { return offset + size; }
};

struct Function {
  bool is_kernel = false;
  std::vector<Tokens> results, parameters;
  Tokens body;
  int most_threads = 1024;
};

struct Module {
  std::map<std::string, Function> functions;
  std::map<std::string, u64> globals;
  std::vector<Tokens> shared;  // declarations outside any function
};

// An entry point with everything that it calls.
struct Kernel {
  std::string name;
  std::vector<Instruction> code;
  std::vector<u64> initial;  // the value of each row at the start
  std::vector<Slot> parameters;
  size_t local_size = 0, shared_size = 0;
  int most_threads = 1024;
  bool fences = false;
};

struct Launch {
  CUcontext context;
  std::array<u32, 3> grid, block;
  u32 dynamic_shared;
  std::vector<u8> parameters = {};
};

// parse.cpp
Module parse(const std::string& text, CUcontext context);

struct Variable {
  std::string name;
  size_t size = 0, alignment = 1;
  Type type;
};

Variable variable(const Tokens& declaration);
bool parse_type(const std::string& word, Type& type);
u64 literal(const std::string& token);

// link.cpp
Kernel link(const Module& module, const std::string& name);

// arithmetic.cpp
void choose_arithmetic(Instruction& instruction);
u64 atomic_result(const Instruction& instruction, u64 old, u64 operand, u64 replacement);

// execute.cpp
void execute(const Kernel& kernel, const Launch& launch);

#define FOR_LANES(lane, mask) \
  for (u32 left = (mask), lane; left && (lane = __builtin_ctz(left), true); left &= left - 1)

}  // namespace ptx
