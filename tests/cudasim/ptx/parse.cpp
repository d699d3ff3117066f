// Splits the text of a module into its functions and variables.
#include <algorithm>

#include "ptx.h"

namespace ptx {
namespace {

bool in_word(char c) { return isalnum(c) || strchr("_.$%-", c); }

Tokens tokenize(const std::string& text) {
  Tokens tokens;
  for (size_t at = 0, end; at < text.size(); at = end) {
    end = at + 1;
    bool skipped_line = false;
    for (const char* start : {"//", ".loc\t", ".loc ", ".file", ".pragma", ".version", ".target", ".address_size"}) {
      skipped_line |= text[at] == start[0] && text.compare(at, strlen(start), start) == 0;
    }
    if (skipped_line) {
      end = text.find('\n', at);
    } else if (!isspace(text[at])) {
      while (in_word(text[at]) && end < text.size()) {
        if (text.compare(end, 2, "::") == 0) end += 2;
        if (!in_word(text[end])) break;
        end++;
      }
      tokens.push_back(text.substr(at, end - at));
    }
  }
  return tokens;
}

bool contains(const Tokens& tokens, const char* token) { return std::count(tokens.begin(), tokens.end(), token); }

using Cursor = Tokens::const_iterator;

// The declarations of a list in parentheses, if one is next.
std::vector<Tokens> declarations(Cursor& at) {
  std::vector<Tokens> list;
  if (*at != "(") return list;
  for (; *at != ")"; at++) {
    if ((*at == "(" && at[1] != ")") || *at == ",") list.emplace_back();
    else if (*at != "(") list.back().push_back(*at);
  }
  at++;
  return list;
}

Tokens braced(Cursor& at) {
  Cursor start = at;
  for (int depth = 0; (depth += (*at == "{") - (*at == "}")) > 0;) at++;
  return Tokens(start, ++at);
}

void parse_function(Module& module, Cursor& at) {
  Function function;
  function.is_kernel = *at++ == ".entry";
  function.results = declarations(at);
  std::string name = *at++;
  function.parameters = declarations(at);
  for (; *at != "{" && *at != ";"; at++) {
    if (*at != ".maxntid") continue;
    function.most_threads = literal(at[1]);
    for (Cursor comma = at + 2; *comma == ","; comma += 2) function.most_threads *= literal(comma[1]);
  }
  if (*at == ";") return;  // only a prototype
  function.body = braced(at);
  module.functions[name] = std::move(function);
}

void define_global(Module& module, const Tokens& declaration, CUcontext context) {
  Variable global = variable(declaration);
  Allocation& allocation = allocate(context, global.size);
  module.globals[global.name] = allocation.address;
  u8* next = static_cast<u8*>(memset(allocation.data, 0, global.size));
  for (auto at = std::find(declaration.begin(), declaration.end(), "="); at != declaration.end(); at++) {
    if (!in_word((*at)[0])) continue;
    u64 value = literal(*at);
    memcpy(next, &value, global.type.bits / 8);
    next += global.type.bits / 8;
  }
}

}  // namespace

bool parse_type(const std::string& word, Type& type) {
  if (word == "pred") {
    type = {'p', 1};
    return true;
  }
  if (word.size() < 2 || !strchr("busf", word[0]) || word.find_first_not_of("0123456789", 1) != word.npos) return false;
  type = {word[0], std::stoi(word.substr(1))};
  return true;
}

u64 literal(const std::string& token) {
  bool is_float = token.size() > 2 && token[0] == '0' && strchr("fFdD", token[1]);
  REQUIRE(isdigit(token[0]) || token[0] == '-', CUDA_ERROR_NOT_SUPPORTED, "the PTX operand %s is not simulated",
          token.c_str());
  return is_float ? strtoull(token.c_str() + 2, nullptr, 16) : strtoull(token.c_str(), nullptr, 0);
}

// Such as `.shared .align 4 .b8 name [ 1024 ]`.
Variable variable(const Tokens& declaration) {
  Variable found;
  size_t length = 1;
  for (auto at = declaration.begin(); at != declaration.end() && *at != "="; at++) {
    if (*at == ".align") {
      size_t alignment = literal(*++at);
      if (!contains(declaration, ".ptr")) found.alignment = alignment;  // which is that of what it points to
    } else if (*at == "[") {
      length *= at[1] == "]" ? 0 : literal(*++at);
    } else if ((*at)[0] == '.') {
      parse_type(at->substr(1), found.type);
    } else if (found.name.empty()) {
      found.name = *at;
    }
  }
  found.size = length * found.type.bits / 8;
  found.alignment = std::max<size_t>(found.alignment, found.type.bits / 8);
  return found;
}

Module parse(const std::string& text, CUcontext context) {
  Module module;
  const Tokens tokens = tokenize(text);
  for (Cursor at = tokens.begin(); at != tokens.end() && *at != ".section";) {
    if (*at == ".entry" || *at == ".func") {
      parse_function(module, at);
    } else if (*at == ".global" || *at == ".const" || *at == ".shared") {
      Tokens declaration(at, std::find(at, tokens.end(), ";"));
      if (*at == ".shared") module.shared.push_back(declaration);
      else define_global(module, declaration, context);
      at += declaration.size();
    } else {
      at++;
    }
  }
  return module;
}

}  // namespace ptx
