#include "jinja/render.h"

#include <algorithm>
#include <format>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "jinja/builtins.h"
#include "jinja/operators.h"

namespace trainer::data::tokenizing::jinja {
namespace {

constexpr size_t steps_for_any_input = 5'000'000;
constexpr size_t steps_for_each_weight = 200;
constexpr int deepest_recursion = 400;

class Renderer {
 public:
  Renderer(Variables variables, size_t steps) : budget_(steps) {
    scopes_.push_back(std::move(variables));
  }

  Text output_of(const Node& statement) {
    Text outer = std::exchange(output_, {});
    if (run(statement) != Flow::onward) {
      throw Fault("it has break or continue outside a loop");
    }
    return std::exchange(output_, std::move(outer));
  }

 private:
  using Kind = Node::Kind;
  enum class Flow { onward, leave_loop, next_item };

  /// A Fault ends the whole rendering, so nothing here is undone on the way out.
  void enter(const Node& node) {
    budget_.spend(1 + node.name.size() / 16);
    if (++depth_ > deepest_recursion) {
      throw Fault("its macros call each other too deeply");
    }
  }

  Flow run(const Node& node) {
    enter(node);
    const Flow flow = carry_out(node);
    --depth_;
    return flow;
  }

  Object evaluate(const Node& node) {
    enter(node);
    Object value = compute(node);
    --depth_;
    return value;
  }

  Flow carry_out(const Node& node) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::sequence:
        for (const Node& part : parts) {
          if (const Flow flow = run(part); flow != Flow::onward) {
            return flow;
          }
        }
        break;
      case Kind::print: {
        const Object value = evaluate(parts[0]);
        budget_.spend(value.weight());
        output_ += value.printed();
        break;
      }
      case Kind::choice:
        return run(parts[evaluate(parts[0]).is_true() ? 1 : 2]);
      case Kind::loop:
        return run_loop(parts);
      case Kind::assignment:
        assign(parts[0], evaluate(parts[1]));
        break;
      case Kind::member_change:
        evaluate(parts[0]).set(node.name, evaluate(parts[1]));
        break;
      case Kind::macro:
        macros_[node.name] = &node;
        break;
      default:
        return node.kind == Kind::leave_loop ? Flow::leave_loop : Flow::next_item;
    }
    return Flow::onward;
  }

  void assign(const Node& names, const Object& value) {
    const std::vector<Object> values =
        names.children.size() == 1 ? std::vector{value} : elements_of(value);
    if (values.size() != names.children.size()) {
      throw Fault("it unpacks a list of another length");
    }
    for (size_t index = 0; index < values.size(); ++index) {
      budget_.spend(names.children[index].name.size() / 16);
      scopes_.back()[names.children[index].name] = values[index];
    }
  }

  std::vector<Object> elements_of(const Object& object) {
    std::vector<Object> elements = object.elements();
    budget_.spend(8 * elements.size());
    return elements;
  }

  static Object loop_state(const std::vector<Object>& items, int64_t index) {
    const int64_t length = std::ssize(items);
    return Object::map({{"index", Object::integer(index + 1)},
                        {"index0", Object::integer(index)},
                        {"revindex", Object::integer(length - index)},
                        {"revindex0", Object::integer(length - index - 1)},
                        {"first", Object::boolean(index == 0)},
                        {"last", Object::boolean(index + 1 == length)},
                        {"length", Object::integer(length)},
                        {"previtem", index > 0 ? items[index - 1] : Object()},
                        {"nextitem", index + 1 < length ? items[index + 1] : Object()}});
  }

  /// What a pass through the body assigns is gone at the next.
  Flow run_loop(const std::vector<Node>& parts) {
    std::vector<Object> items = elements_of(evaluate(parts[1]));
    scopes_.emplace_back();
    std::erase_if(items, [&](const Object& item) {
      assign(parts[0], item);
      return !evaluate(parts[2]).is_true();
    });
    for (int64_t index = 0; index < std::ssize(items); ++index) {
      scopes_.back() = {{"loop", loop_state(items, index)}};
      assign(parts[0], items[index]);
      if (run(parts[3]) == Flow::leave_loop) {
        break;
      }
    }
    scopes_.back().clear();
    const Flow flow = items.empty() ? run(parts[4]) : Flow::onward;
    scopes_.pop_back();
    return flow;
  }

  Object compute(const Node& node) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::variable:
        return look_up(node.name);
      case Kind::negation:
        return Object::boolean(!evaluate(parts[0]).is_true());
      case Kind::both:
      case Kind::either: {
        Object left = evaluate(parts[0]);
        return left.is_true() == (node.kind == Kind::either) ? left : evaluate(parts[1]);
      }
      case Kind::choice:
        return evaluate(parts[evaluate(parts[0]).is_true() ? 1 : 2]);
      case Kind::attribute:
        return evaluate(parts[0]).attribute(node.name);
      case Kind::comparisons:
        return Object::boolean(all_hold(parts));
      case Kind::capture:
        return capture(parts[0]);
      case Kind::constant:
        return node.value;
      default:
        return apply(node.kind, arguments_of(node));
    }
  }

  bool all_hold(std::span<const Node> operands) {
    Object left = evaluate(operands[0]);
    for (const Node& operand : operands.subspan(1)) {
      Object right = evaluate(operand);
      if (!operate(operand.keyword, left, right, budget_).is_true()) {
        return false;
      }
      left = std::move(right);
    }
    return true;
  }

  Object look_up(std::string_view name) const {
    for (const Variables& scope : std::views::reverse(scopes_)) {
      if (const auto found = scope.find(name); found != scope.end()) {
        return found->second;
      }
    }
    return macros_.contains(name) || name == "raise_exception" ? Object::function() : Object();
  }

  Call arguments_of(const Node& node) {
    Call call{node.name};
    for (const Node& part : node.children) {
      budget_.spend(2 + part.keyword.size() / 16);
      if (part.keyword.empty()) {
        call.arguments.push_back(evaluate(part));
      } else if (part.keyword == "**") {
        const Object keywords = evaluate(part);
        budget_.spend(keywords.weight());
        std::ranges::move(keywords.entries(), std::back_inserter(call.keywords));
      } else {
        call.keywords.emplace_back(part.keyword, evaluate(part));
      }
    }
    return call;
  }

  Object apply(Kind kind, const Call& call) {
    const std::vector<Object>& given = call.arguments;
    switch (kind) {
      case Kind::list:
        return Object::list(given);
      case Kind::tuple:
        return Object::tuple(given);
      case Kind::map:
        return map_of(call);
      case Kind::item:
        budget_.spend(given[0].is(Object::Type::text) && given[1].is_number()
                          ? given[0].as_text().view().size()
                          : 0);
        return given[0].at(given[1]);
      case Kind::slice:
        budget_.spend(given[0].is(Object::Type::list) ? 4 * given[0].length() : given[0].weight());
        return slice_of(given[0], given[1], given[2], given[3]);
      case Kind::operation:
        return operate(call.name, given[0], given[1], budget_);
      case Kind::method:
        return call_method(call, budget_);
      case Kind::filter:
        return call_filter(call, budget_);
      case Kind::test:
        return Object::boolean(call_test(call, budget_));
      default:
        return macros_.contains(call.name) ? call_macro(*macros_.at(call.name), call)
                                           : call_function(call, look_up(call.name), budget_);
    }
  }

  Object map_of(const Call& call) {
    std::vector<std::pair<std::string, Object>> entries;
    for (size_t index = 0; index + 1 < call.arguments.size(); index += 2) {
      budget_.spend(call.arguments[index].weight());
      entries.emplace_back(call.arguments[index].as_text().view(), call.arguments[index + 1]);
    }
    return Object::map(entries);
  }

  Object capture(const Node& body) {
    scopes_.emplace_back();
    Text output = output_of(body);
    scopes_.pop_back();
    return Object::text(std::move(output));
  }

  /// It sees the template's own variables, and none of its caller's.
  Object call_macro(const Node& macro, const Call& call) {
    std::vector<Variables> callers(std::make_move_iterator(scopes_.begin() + 1),
                                   std::make_move_iterator(scopes_.end()));
    scopes_.resize(1);
    scopes_.emplace_back(call.keywords.begin(), call.keywords.end());
    const std::span<const Node> parameters(macro.children.data(), macro.children.size() - 1);
    for (size_t index = 0; index < parameters.size(); ++index) {
      const Node& parameter = parameters[index];
      if (!scopes_.back().contains(parameter.keyword)) {
        Object value = index < call.arguments.size() ? call.arguments[index] : evaluate(parameter);
        scopes_.back()[parameter.keyword] = std::move(value);
      }
    }
    if (call.arguments.size() > parameters.size() || scopes_.back().size() > parameters.size()) {
      throw Fault(std::format("it gives the macro {:.40} more than it takes", macro.name));
    }
    Text output = output_of(macro.children.back());
    scopes_.pop_back();
    std::ranges::move(callers, std::back_inserter(scopes_));
    return Object::text(std::move(output));
  }

  Budget budget_;
  std::vector<Variables> scopes_;
  std::map<std::string_view, const Node*> macros_;
  Text output_;
  int depth_ = 0;
};

}  // namespace

Text render(const Node& root, Variables variables) {
  size_t steps = steps_for_any_input;
  for (const auto& [name, value] : variables) {
    steps += steps_for_each_weight * value.weight();
  }
  return Renderer(std::move(variables), steps).output_of(root);
}

}  // namespace trainer::data::tokenizing::jinja
