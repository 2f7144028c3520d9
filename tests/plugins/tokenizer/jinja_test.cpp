// What only the caller of the interpreter can see. tests/interop compares its syntax with Jinja2's.
#include <ranges>
#include <string>

#include "jinja/from_json.h"
#include "jinja/render.h"
#include "toy_model.h"

namespace trainer::testing {
namespace {

namespace jinja = data::tokenizing::jinja;

/// What the template makes of `x`, with the text that came from its strings in angle brackets.
std::string rendered(const std::string& source, const std::string& x = "null") {
  constexpr int64_t leap_day_2024 = 1'709'251'199;
  const jinja::Text text = jinja::render(
      jinja::parse(source), {{"x", jinja::object_of(nlohmann::ordered_json::parse(x), 0)},
                             {"strftime_now", jinja::Object::clock(leap_day_2024)}});
  std::string result(text.view());
  for (const jinja::Mark& mark : std::views::reverse(text.marks())) {
    result.insert(mark.end, ">").insert(mark.begin, "<");
  }
  return result;
}

std::string fault_of(const std::string& source, const std::string& x = "null") {
  try {
    return rendered(source, x);
  } catch (const jinja::Fault& fault) {
    return fault.what();
  }
}

}  // namespace

TEST_CASE("values from JSON keep their order, their types and their marks") {
  const std::string x = R"({"z": [1, 1.0, -2, 18446744073709551615, null, true], "a": "ß\"\n"})";
  CHECK(rendered("{{ x | tojson }}", x) ==
        R"({"z": [1, 1.0, -2, 18446744073709551615, null, true], "a": "<ß\"\n>"})");
  CHECK(rendered("{{ x }}", x) ==
        R"({'z': [1, 1.0, -2, 18446744073709551615, None, True], 'a': '<ß"\n>'})");
  CHECK(rendered("{{ ('é' ~ x.a ~ x.z.1) | upper }}", x) == "É<SS\"\n>1.0");
}

TEST_CASE("a dict may have many keys") {
  json x;
  for (int key = 0; key < 500; ++key) {
    x[std::to_string(key)] = key;
  }
  CHECK(
      rendered("{% set y = dict(x, **{'7': 0, 'a': 1}) %}{{ [y['7'], y['499'], y.a, y | length] }}",
               x.dump()) == "[0, 499, 1, 501]");
}

TEST_CASE("strftime_now formats the time that it was given") {
  CHECK(rendered("{{ strftime_now('%d %b %Y %H:%M') if strftime_now is defined }}") ==
        "29 Feb 2024 23:59");
  CHECK(fault_of("{{ strftime_now('%999999Y') }}") == "it formats too long a date");
}

TEST_CASE("no filter escapes the limits") {
  const std::string doubled =
      "{% set ns = namespace(y=['a']) %}"
      "{% for i in range(60) %}{% set ns.y = [ns.y, ns.y] %}{% endfor %}";
  for (const char* use :
       {"ns.y", "ns.y | tojson", "ns.y | string", "ns.y | join", "ns.y | sort", "ns.y | unique",
        "raise_exception(ns.y)", "[1] | tojson(indent=2000000000)", "range(4000) | unique"}) {
    CAPTURE(use);
    CHECK(fault_of(doubled + "{{ " + use + " }}") == "it takes too many steps");
  }
  check_mentions(fault_of("", std::string(100, '[') + std::string(100, ']')), {"too deeply"});
}

}  // namespace trainer::testing
