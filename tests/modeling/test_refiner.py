import torch
from torch.nn import functional

from d2_orient.modeling.surround import refiner


def test_samples_are_those_of_grid_sample():
    features, images = torch.randn(2, 9, 13, 4), torch.tensor([1, 0, 1])
    cells = torch.rand(3, 20, 2) * 20 - 4  # some lie beyond the map
    grid = cells[:, None] / torch.tensor([12, 8]) * 2 - 1
    maps = features[images].permute(0, 3, 1, 2)
    expected = functional.grid_sample(maps, grid, padding_mode="border", align_corners=True)
    found = refiner._sampled(features, images, cells)
    torch.testing.assert_close(found, expected[:, :, 0].mT)


def test_a_correction_is_in_the_frame_of_its_box():
    model = refiner.BoxRefiner(classes=1)
    with torch.no_grad():
        model.output.weight.zero_()
        model.output.bias[1] = 0.5  # forwards, by a tenth of the length
        boxes = torch.tensor([[50.0, 50, 40, 10, 0], [50, 50, 40, 10, 90]])
        _, moved = model(torch.randn(2, len(model.taps), refiner.FEATURES), boxes)
    expected = torch.tensor([[54.0, 50, 40, 10, 0], [50, 46, 40, 10, 90]])
    torch.testing.assert_close(moved, expected)
