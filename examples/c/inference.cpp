// An inference loop in C++17. Camera frames of differing sizes become one normalised NCHW batch in
// a workspace, which stops allocating once it has learned its size.
#include <iostream>
#include <stridewise.hpp>

int main() try {
  // Interleaved RGB; frame i is brightest in channel i.
  std::vector<sw::Ints> shapes = {{48, 64, 3}, {60, 40, 3}, {32, 32, 3}};
  std::vector<sw::Tensor> frames;
  std::vector<sw_view> views;
  for (size_t i = 0; i < shapes.size(); i++) {
    sw::Tensor &frame = frames.emplace_back(SW_UINT8, shapes[i]);
    uint8_t *pixels = frame.data<uint8_t>();
    for (size_t at = 0; at < frame.size(); at++) pixels[at] = at % 3 == i ? 255 : 64;
    views.push_back(sw::view(pixels, shapes[i]));
  }

  sw::Workspace workspace;
  const int64_t channels_first[] = {2, 0, 1}, pixel_axes[] = {2, 3};
  const double scale = 1.0 / 255, mean[] = {0.485, 0.456, 0.406}, stddev[] = {0.229, 0.224, 0.225};
  sw_convert_options convert = sw_convert_defaults();
  convert.permute = {channels_first, 3};
  convert.scale = {&scale, 1};
  convert.mean = {mean, 3};
  convert.stddev = {stddev, 3};
  convert.workspace = workspace.get();
  sw_collate_options collate = sw_collate_defaults();
  collate.convert = &convert;
  sw_reduce_options pool = sw_reduce_defaults();
  pool.axes = {pixel_axes, 2};
  pool.workspace = workspace.get();

  for (int step = 0; step < 2; step++) {
    sw::Cycle cycle(workspace);
    const sw::Tensor batch = sw::collate(views, collate).values();

    // Stands in for a model: each frame's class is its brightest channel.
    const sw::Along scores(batch.reduce(SW_MEAN, pool), {1});
    std::cout << "classes";
    for (size_t i = 0; i < scores.size(); i++) {
      std::cout << ' ' << *scores[i].reduce(SW_ARGMAX).data<int64_t>();
    }
    std::cout << (workspace.spilled() ? ", spilled\n" : ", all in the workspace\n");
  }
} catch (const sw::Error &error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
