// Emulates ADIOS2 after 2.13.0, which reverses a column-major block's start and count before it calls an operator.
// It forwards every call to the plugin at PLUGIN_PATH.
#include <adios2/plugin/PluginOperatorInterface.h>
#include <dlfcn.h>

using adios2::DataType;
using adios2::Dims;
using Interface = adios2::plugin::PluginOperatorInterface;

struct RowMajorOperator : Interface {
  explicit RowMajorOperator(const adios2::Params& parameters) : Interface(parameters) {
    void* const create_operator = dlsym(dlopen(PLUGIN_PATH, RTLD_NOW), "OperatorCreate");
    plugin = reinterpret_cast<Interface* (*)(const adios2::Params&)>(create_operator)(parameters);
  }
  ~RowMajorOperator() override { delete plugin; }

  size_t Operate(const char* data, const Dims& start, const Dims& count, DataType type, char* out) override {
    return plugin->Operate(data, {start.rbegin(), start.rend()}, {count.rbegin(), count.rend()}, type, out);
  }
  size_t InverseOperate(const char* payload, size_t size, char* out) override {
    return plugin->InverseOperate(payload, size, out);
  }
  size_t GetEstimatedSize(size_t value_count, size_t value_size, size_t rank, const size_t* count) const override {
    return plugin->GetEstimatedSize(value_count, value_size, rank, count);
  }
  bool IsDataTypeValid(DataType type) const override { return plugin->IsDataTypeValid(type); }

  Interface* plugin;
};

extern "C" Interface* OperatorCreate(const adios2::Params& parameters) { return new RowMajorOperator(parameters); }
extern "C" void OperatorDestroy(Interface* plugin) { delete plugin; }
