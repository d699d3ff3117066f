// Decodes a kernel and the functions that it calls into one list of instructions.
// Recursion is not simulated, so every function's registers and variables can have fixed places.
#include <algorithm>
#include <sstream>
#include <utility>

#include "ptx.h"

namespace ptx {
namespace {

const std::map<std::string, Kind> KINDS = {
    {"ld", Kind::Load},      {"ldu", Kind::Load},
    {"st", Kind::Store},     {"atom", Kind::Atomic},
    {"red", Kind::Atomic},   {"bra", Kind::Branch},
    {"ret", Kind::Return},   {"exit", Kind::Exit},
    {"bar", Kind::Barrier},  {"barrier", Kind::Barrier},
    {"shfl", Kind::Shuffle}, {"vote", Kind::Vote},
    {"trap", Kind::Trap},    {"activemask", Kind::ActiveMask},
    {"mma", Kind::Multiply}, {"ldmatrix", Kind::LoadMatrices},
};

size_t round_up(size_t size, size_t alignment) { return (size + alignment - 1) / alignment * alignment; }

class Linker {
 public:
  Linker(const Module& module, const std::string& name) : module(module) {
    kernel.name = name;
    kernel.most_threads = module.functions.at(name).most_threads;
    kernel.initial.resize(SPECIALS);
    kernel.initial[TRUE] = 1;
    kernel.parameters = callee(name).parameters;  // first, so that they begin local memory
    Scope& outermost = scopes.emplace_back();
    outermost.rows = {{"%laneid", LANEID}, {"_", SINK}, {"WARP_SZ", constant(LANES)}};
    for (int axis = 0; axis < 3; axis++) {
      for (auto [prefix, first] :
           {std::pair{"%tid.", TID}, {"%ntid.", NTID}, {"%ctaid.", CTAID}, {"%nctaid.", NCTAID}}) {
        outermost.rows[prefix + std::string(1, "xyz"[axis])] = first + axis;
      }
    }
    for (auto& [global, address] : module.globals) outermost.rows[global] = constant(address);
    for (size_t next = 0; next < order.size(); next++) decode_function(std::string(order[next]));
    for (auto& [position, label] : jumps) kernel.code[position].target = labels.at(label);
    kernel.shared_size = round_up(kernel.shared_size, 16);
    if (dynamic_shared) kernel.initial[dynamic_shared] = kernel.shared_size;
  }

  Kernel kernel;

 private:
  struct Scope {
    std::map<std::string, int> rows;  // a variable's row holds its address
    std::map<std::string, Slot> slots;
  };

  struct Callee {
    Scope scope;
    std::vector<Slot> results, parameters;
    int return_address;
  };

  const Module& module;
  std::deque<Scope> scopes;
  std::map<u64, int> constants;
  std::map<std::string, Callee> callees;
  Tokens order;
  std::string function;  // being decoded
  std::map<std::string, int> labels;
  std::map<int, std::string> jumps;
  int dynamic_shared = 0;

  int new_row(u64 value = ~u64(0)) {
    kernel.initial.push_back(value);
    return kernel.initial.size() - 1;
  }

  int constant(u64 value) { return constants.count(value) ? constants[value] : constants[value] = new_row(value); }

  Slot declare(Scope& scope, const Tokens& declaration) {
    Variable declared = variable(declaration);
    size_t& used = declaration[0] == ".shared" ? kernel.shared_size : kernel.local_size;
    Slot slot{round_up(used, declared.alignment), declared.size};
    used = slot.end();
    scope.rows[declared.name] = constant(slot.offset);
    return scope.slots[declared.name] = slot;
  }

  Callee& callee(const std::string& name) {
    if (callees.count(name)) return callees[name];
    REQUIRE(module.functions.count(name), CUDA_ERROR_NOT_SUPPORTED, "the function %s is not simulated", name.c_str());
    Callee& made = callees[name];
    for (auto& parameter : module.functions.at(name).parameters)
      made.parameters.push_back(declare(made.scope, parameter));
    for (auto& result : module.functions.at(name).results) made.results.push_back(declare(made.scope, result));
    made.return_address = new_row();
    order.push_back(name);
    return made;
  }

  // Shared variables of the module take room only in the kernels that use them.
  bool declare_module_shared(const std::string& name) {
    for (const Tokens& declaration : module.shared) {
      if (variable(declaration).name != name) continue;
      if (variable(declaration).size) declare(scopes[0], declaration);
      else scopes[0].rows[name] = dynamic_shared ? dynamic_shared : dynamic_shared = new_row();
      return true;
    }
    return false;
  }

  int row(const std::string& token) {
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); scope++) {
      if (auto found = scope->rows.find(token); found != scope->rows.end()) return found->second;
    }
    if (token[0] == '%' && isdigit(token.back())) return scopes[1].rows[token] = new_row();  // one of `%r<N>`
    return declare_module_shared(token) ? row(token) : constant(literal(token));
  }

  void decode_function(const std::string& name) {
    labels[function = name] = kernel.code.size();
    scopes.push_back(callees[name].scope);
    const Tokens& body = module.functions.at(name).body;
    for (auto at = body.begin(); at != body.end(); at++) {
      if (*at == "{") {
        scopes.emplace_back();
      } else if (*at == "}") {
        scopes.pop_back();
      } else if (at[1] == ":") {
        labels[function + " " + *at++] = kernel.code.size();
      } else {
        Tokens statement(at, std::find(at, body.end(), ";"));
        at += statement.size();
        if (!statement.empty()) decode_statement(statement);
      }
    }
    decode_statement({"ret"});
    scopes.pop_back();
  }

  void decode_statement(Tokens tokens) {
    if (tokens[0].starts_with(".reg")) {
      for (auto at = tokens.begin(); at != tokens.end() && tokens.back() != ">"; at++) {
        if ((*at)[0] != '.' && *at != ",") scopes.back().rows[*at] = new_row();
      }
    } else if (tokens[0][0] == '.') {
      declare(scopes.back(), tokens);
    } else {
      Instruction instruction;
      auto at = tokens.begin();
      if (*at == "@") {
        instruction.negated = *++at == "!";
        at += instruction.negated;
        instruction.guard = row(*at++);
      }
      decode_opcode(instruction, *at);
      decode_operands(instruction, Tokens(at + 1, tokens.end()));
    }
  }

  void decode_opcode(Instruction& instruction, const std::string& opcode) {
    std::istringstream parts(opcode);
    std::getline(parts, instruction.name, '.');
    bool typed = false;
    for (std::string part; std::getline(parts, part, '.');) {
      if (!parse_type(part, instruction.source)) instruction.tags.insert(part.substr(0, part.find("::")));
      else if (!std::exchange(typed, true)) instruction.type = instruction.source;
    }
    if (KINDS.count(instruction.name)) instruction.kind = KINDS.at(instruction.name);
    if (instruction.has("warp")) instruction.kind = Kind::WarpSync;
    if (instruction.has("shared")) instruction.window = SHARED_WINDOW;
    if (instruction.has("local") || instruction.has("param")) instruction.window = LOCAL_WINDOW;
    instruction.unordered =
        instruction.kind == Kind::Atomic || instruction.has("volatile") || instruction.has("relaxed");
    bool odd_barrier = instruction.kind == Kind::Barrier && !instruction.has("sync");
    REQUIRE(!odd_barrier && instruction.type.bits <= 64, CUDA_ERROR_NOT_SUPPORTED, "%s is not simulated",
            opcode.c_str());
  }

  void decode_operands(Instruction& instruction, const Tokens& tokens) {
    if (instruction.name == "call") return decode_call(instruction, tokens);
    if (instruction.name == "membar" || instruction.name == "fence") {
      kernel.fences = true;
      return;
    }
    if (instruction.kind == Kind::Branch) {
      jumps[kernel.code.size()] = function + " " + tokens[0];
    } else if (instruction.kind == Kind::Return) {
      if (function == kernel.name) instruction.kind = Kind::Exit;
      instruction.rows = {callees[function].return_address};
    } else {
      flatten(instruction, tokens);
    }
    if (instruction.kind == Kind::Compute || instruction.kind == Kind::Multiply) choose_arithmetic(instruction);
    kernel.code.push_back(std::move(instruction));
  }

  void flatten(Instruction& instruction, const Tokens& tokens) {
    for (auto at = tokens.begin(); at != tokens.end(); at++) {
      if (*at == "[") {
        instruction.base = row(*++at);
        if (*++at == "+") instruction.offset = literal((at += 2)[-1]);
      } else if (*at == "{") {
        instruction.tags.insert(at == tokens.begin() ? "unpack" : "pack");
      } else if (*at == "|") {
        instruction.tags.insert("two results");
      } else if (*at == "!") {
        instruction.tags.insert("not");
      } else if (*at != "," && *at != "}") {
        instruction.rows.push_back(row(*at));
      }
    }
    if (instruction.name == "red") instruction.rows.insert(instruction.rows.begin(), SINK);
    if (instruction.kind == Kind::Shuffle && !instruction.has("two results")) {
      instruction.rows.insert(instruction.rows.begin() + 1, SINK);
    }
  }

  // `call (result), name, (arguments)` becomes copies in, the jump, and a copy out.
  void decode_call(Instruction call, const Tokens& tokens) {
    Tokens names;
    std::copy_if(tokens.begin(), tokens.end(), std::back_inserter(names), [](auto& t) { return !strchr("(),", t[0]); });
    bool has_result = tokens[0] == "(";
    const Callee& called = callee(names[has_result]);
    for (size_t k = 0; k < called.parameters.size(); k++) {
      copy_local(call, called.parameters[k], scopes.back().slots.at(names[has_result + 1 + k]));
    }
    jumps[kernel.code.size()] = names[has_result];
    call.kind = Kind::Call;
    call.rows = {called.return_address};
    kernel.code.push_back(call);
    if (has_result) copy_local(call, scopes.back().slots.at(names[0]), called.results[0]);
  }

  void copy_local(Instruction step, Slot to, Slot from) {
    size_t piece = (to.offset | from.offset | to.size) % 4 ? 1 : 4;
    step.type = {'b', int(8 * piece)};
    step.window = LOCAL_WINDOW;
    step.rows = {new_row()};
    for (step.offset = 0; step.offset < i64(to.size); step.offset += piece) {
      for (auto [kind, slot] : {std::pair{Kind::Load, from}, {Kind::Store, to}}) {
        step.kind = kind;
        step.base = constant(slot.offset);
        kernel.code.push_back(step);
      }
    }
  }
};

}  // namespace

Kernel link(const Module& module, const std::string& name) {
  bool found = module.functions.count(name) && module.functions.at(name).is_kernel;
  REQUIRE(found, CUDA_ERROR_NOT_FOUND, "the module has no kernel %s", name.c_str());
  return Linker(module, name).kernel;
}

}  // namespace ptx
