#include "onednn_matmuls.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include <oneapi/dnnl/dnnl.hpp>

#include "memory_pool.h"

namespace trainer::cpu {
namespace {

using Layout = dnnl::memory::desc;

// Generation without a KV cache meets a new shape with every token.
// Micro-batches without padding come in a hundred sizes or so, each with some twenty matmuls.
constexpr size_t most_primitives = 4096;

dnnl::memory::data_type data_type(Type type) {
  return type == Type::f32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
}

Layout layout_of(const Matrix& matrix) {
  return {{matrix.rows, matrix.columns},
          data_type(matrix.values.type),
          {matrix.row_step, matrix.column_step}};
}

bool needs_shadow(const Matmul& matmul) {
  return matmul.left.values.type != matmul.right.values.type;
}

using Key = std::array<int64_t, 13>;

Key key_of(const Matmul& matmul) {
  const auto& [left, right, result, bias, accumulate, is_symmetric] = matmul;
  return {left.rows,
          left.columns,
          right.columns,
          left.row_step,
          left.column_step,
          right.row_step,
          right.column_step,
          result.row_step,
          static_cast<int64_t>(left.values.type),
          static_cast<int64_t>(right.values.type),
          static_cast<int64_t>(result.values.type),
          bias != nullptr ? 1 : 0,
          accumulate ? 1 : 0};
}

// The zero steps tell it from the keys above.
Key key_of(const Int8Matmul& matmul, int64_t depth) {
  const Matrix& result = matmul.result;
  return key_of({{{}, result.rows, depth, 0, 0},
                 {{}, depth, result.columns, 0, 0},
                 result,
                 matmul.bias,
                 matmul.accumulate});
}

using Primitive = dnnl::matmul::primitive_desc;

dnnl::primitive_attr attributes_with(dnnl::post_ops after, bool accumulate) {
  if (accumulate) {
    after.append_sum();
  }
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_post_ops(after);
  return attributes;
}

Layout row_of_floats(int64_t count) {
  return layout_of({{}, 1, count, count});
}

Primitive describe(const dnnl::engine& engine, const Matmul& matmul) {
  const Matrix& right = matmul.right;
  const Layout weights = needs_shadow(matmul)
                             ? Layout({right.rows, right.columns}, dnnl::memory::data_type::bf16,
                                      dnnl::memory::format_tag::any)
                             : layout_of(right);
  return {engine,
          layout_of(matmul.left),
          weights,
          matmul.bias != nullptr ? row_of_floats(right.columns) : Layout(),
          layout_of(matmul.result),
          attributes_with({}, matmul.accumulate)};
}

// The scales of the columns, those of the rows and the bias are the operands of these post-ops.
constexpr int after_matmul(int index) {
  return DNNL_ARG_ATTR_MULTIPLE_POST_OP(index) | DNNL_ARG_SRC_1;
}

Primitive describe(const dnnl::engine& engine, const Int8Matmul& matmul, int64_t depth) {
  using Tag = dnnl::memory::format_tag;
  constexpr auto bytes = dnnl::memory::data_type::s8;
  const Matrix& result = matmul.result;
  dnnl::post_ops after;
  after.append_binary(dnnl::algorithm::binary_mul, row_of_floats(result.columns));
  after.append_binary(dnnl::algorithm::binary_mul, layout_of({{}, result.rows, 1, 1}));
  if (matmul.bias != nullptr) {
    after.append_binary(dnnl::algorithm::binary_add, row_of_floats(result.columns));
  }
  return {engine, Layout({result.rows, depth}, bytes, Tag::ab),
          Layout({depth, result.columns}, bytes, Tag::ba), layout_of(result),
          attributes_with(after, matmul.accumulate)};
}

// A primitive, and arguments that need only their addresses set.
struct Plan {
  explicit Plan(const Primitive& chosen)
      : primitive(chosen), scratch_bytes(chosen.scratchpad_desc().get_size()) {
    for (const int argument :
         {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD,
          after_matmul(0), after_matmul(1), after_matmul(2)}) {
      const Layout layout = chosen.query_md(dnnl::query::exec_arg_md, argument);
      if (!layout.is_zero()) {
        arguments.emplace(argument, dnnl::memory(layout, chosen.get_engine(), DNNL_MEMORY_NONE));
      }
    }
  }

  void point(int argument, const void* data) const {
    if (const auto found = arguments.find(argument); found != arguments.end()) {
      found->second.set_data_handle(const_cast<void*>(data));
    }
  }

  void run(dnnl::stream& stream, const void* left, const void* right, const Matrix& result) const {
    const Buffer scratch(scratch_bytes);
    point(DNNL_ARG_SRC, left);
    point(DNNL_ARG_WEIGHTS, right);
    point(DNNL_ARG_DST, result.values.data);
    point(DNNL_ARG_SCRATCHPAD, scratch.as<void>());
    primitive.execute(stream, arguments);
    stream.wait();
  }

  dnnl::matmul primitive;
  size_t scratch_bytes;
  std::unordered_map<int, dnnl::memory> arguments;
};

struct Shadow {
  Layout master;
  Layout packed;
  dnnl::reorder pack;
  Buffer memory;
  std::optional<uint64_t> version;
};

}  // namespace

struct Shadows::Forms {
  std::vector<Shadow> list;
};

Shadows::Shadows() : forms_(std::make_unique<Forms>()) {}

Shadows::~Shadows() = default;

struct OneDnnMatmuls::Fields {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  std::map<Key, Plan> plans;

  template <class... Call>
  const Plan& plan_for(const Call&... call) {
    if (plans.size() >= most_primitives) {
      plans.clear();
    }
    const Key key = key_of(call...);
    const auto found = plans.find(key);
    return (found != plans.end() ? found : plans.emplace(key, describe(engine, call...)).first)
        ->second;
  }

  void* current_form(Shadows& shadows, const Matrix& weight, const Layout& packed) {
    const Layout master = layout_of(weight);
    std::vector<Shadow>& list = shadows.forms_->list;
    auto form = std::ranges::find_if(list, [&](const Shadow& shadow) {
      return shadow.master == master && shadow.packed == packed;
    });
    if (form == list.end()) {
      const dnnl::reorder pack(dnnl::reorder::primitive_desc(engine, master, engine, packed));
      form = list.insert(form, {master, packed, pack, Buffer(packed.get_size())});
    }
    if (form->version != shadows.version_) {
      dnnl::memory from(master, engine, weight.values.data);
      dnnl::memory to(packed, engine, form->memory.as<void>());
      form->pack.execute(stream, from, to);
      form->version = shadows.version_;
    }
    return form->memory.as<void>();
  }
};

OneDnnMatmuls::OneDnnMatmuls() : fields_(std::make_unique<Fields>()) {}

OneDnnMatmuls::~OneDnnMatmuls() = default;

Matrix OneDnnMatmuls::narrowed(const Matrix& weight, Shadows& shadows) {
  Matrix narrow = weight;
  narrow.values.type = Type::bf16;
  narrow.values.data = fields_->current_form(shadows, weight, layout_of(narrow));
  fields_->stream.wait();
  return narrow;
}

void OneDnnMatmuls::multiply(const Matmul& matmul, Shadows* shadows) {
  const Plan& plan = fields_->plan_for(matmul);
  plan.point(DNNL_ARG_BIAS, matmul.bias);
  plan.run(fields_->stream, matmul.left.values.data,
           needs_shadow(matmul)
               ? fields_->current_form(*shadows, matmul.right,
                                       plan.arguments.at(DNNL_ARG_WEIGHTS).get_desc())
               : matmul.right.values.data,
           matmul.result);
}

void OneDnnMatmuls::multiply(const Int8Matmul& matmul, int64_t span) {
  const Plan& plan = fields_->plan_for(matmul, matmul.left.length_of(span));
  plan.point(after_matmul(0), matmul.right.span_at(span));
  plan.point(after_matmul(1), matmul.left.span_at(span));
  plan.point(after_matmul(2), matmul.bias);
  plan.run(fields_->stream, matmul.left.plain_rows_at(span), matmul.right.plain_rows_at(span),
           matmul.result);
}

}  // namespace trainer::cpu
