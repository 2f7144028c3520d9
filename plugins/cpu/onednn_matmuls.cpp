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
Key key_of(const OneDnnMatmuls::OfBytes& matmul) {
  return {matmul.rows, matmul.depth, matmul.columns};
}

using Primitive = dnnl::matmul::primitive_desc;

dnnl::primitive_attr attributes_for(bool accumulate) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (accumulate) {
    dnnl::post_ops after;
    after.append_sum();
    attributes.set_post_ops(after);
  }
  return attributes;
}

Primitive describe(const dnnl::engine& engine, const Matmul& matmul) {
  const Matrix& right = matmul.right;
  const Layout weights = needs_shadow(matmul)
                             ? Layout({right.rows, right.columns}, dnnl::memory::data_type::bf16,
                                      dnnl::memory::format_tag::any)
                             : layout_of(right);
  const Layout bias =
      matmul.bias != nullptr ? layout_of({{}, 1, right.columns, right.columns}) : Layout();
  return {engine, layout_of(matmul.left),   weights,
          bias,   layout_of(matmul.result), attributes_for(matmul.accumulate)};
}

Primitive describe(const dnnl::engine& engine, const OneDnnMatmuls::OfBytes& matmul) {
  using Tag = dnnl::memory::format_tag;
  using enum dnnl::memory::data_type;
  return {engine, Layout({matmul.rows, matmul.depth}, s8, Tag::ab),
          Layout({matmul.depth, matmul.columns}, s8, Tag::ba),
          Layout({matmul.rows, matmul.columns}, s32, Tag::ab), attributes_for(false)};
}

// A primitive, and arguments that need only their addresses set.
struct Plan {
  explicit Plan(const Primitive& chosen)
      : primitive(chosen), scratch_bytes(chosen.scratchpad_desc().get_size()) {
    for (const int argument :
         {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD}) {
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

  void run(dnnl::stream& stream, const void* left, const void* right, void* result) const {
    const Buffer scratch(scratch_bytes);
    point(DNNL_ARG_SRC, left);
    point(DNNL_ARG_WEIGHTS, right);
    point(DNNL_ARG_DST, result);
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

  template <class Call>
  const Plan& plan_for(const Call& call) {
    if (plans.size() >= most_primitives) {
      plans.clear();
    }
    const Key key = key_of(call);
    const auto found = plans.find(key);
    return (found != plans.end() ? found : plans.emplace(key, describe(engine, call)).first)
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
           matmul.result.values.data);
}

void OneDnnMatmuls::multiply(const OfBytes& matmul) {
  fields_->plan_for(matmul).run(fields_->stream, matmul.left, matmul.right, matmul.sums);
}

}  // namespace trainer::cpu
