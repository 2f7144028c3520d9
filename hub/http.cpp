#include <trainer/hub/http.h>
#include <trainer/sdk/system/modules.h>

namespace trainer::hub {

Response perform(const Request& request) {
  static const auto entry = reinterpret_cast<decltype(&trainer_http_perform)>(sdk::find_in_module(
      "http", "trainer_http_perform", "nothing can be downloaded", "install trainer again"));
  Response response;
  entry(request, response);
  return response;
}

}  // namespace trainer::hub
