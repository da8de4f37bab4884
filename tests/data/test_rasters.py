import struct
import sys
import zlib

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from helpers import write_image, write_text

from d2_orient import DataError, OrientError
from d2_orient.data.generated import write_geotiff
from d2_orient.data.rasters import Bands, open_raster
from d2_orient.data.rasters.statistics import measure

DEEP = Bands(mean=(1000.0,) * 4, dtype="uint16", range=(0, 65535))


def noise(bands, dtype=np.uint8, high=256):
    return np.random.default_rng(0).integers(1, high, (40, 60, bands)).astype(dtype)


def seen(path, bands=None):
    return (bands or Bands()).view(open_raster(path))[:, :]


@pytest.mark.parametrize(
    ("driver", "name", "options"),
    [
        ("COG", "b.tiff", {}),
        ("VRT", "b.vrt", {}),
        ("JP2OpenJPEG", "b.jp2", {"reversible": "YES", "quality": 100}),
    ],
)
def test_sixteen_bits_and_four_bands_are_read_unclipped(tmp_path, driver, name, options):
    pixels = noise(4, np.uint16, 65536)
    write_geotiff(tmp_path / "a.tif", pixels)
    rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / name, driver=driver, **options)
    raster = open_raster(tmp_path / name)
    assert (DEEP.view(raster)[5:30, 50:99] == pixels[5:30, 50:]).all()
    assert raster.pixel_size == pytest.approx((0.5002, 0.5002), abs=1e-4)  # UTM's scale is 0.9996


def test_grey_alpha_and_palettes_need_no_option(tmp_path):
    grey, rgba = noise(1), noise(4)
    rgba[..., 3], rgba[:9, :, 3] = 255, 0
    write_geotiff(tmp_path / "grey.tif", grey)
    write_geotiff(tmp_path / "rgba.tif", rgba)
    write_geotiff(tmp_path / "palette.tif", grey)
    with rasterio.open(tmp_path / "palette.tif", "r+") as file:
        file.write_colormap(1, {i: (i, 255 - i, 7, 255) for i in range(256)})
    for path in tmp_path / "grey.tif", write_image(tmp_path / "grey.png", grey):
        assert (seen(path) == grey.repeat(3, 2)).all()
    assert (seen(tmp_path / "rgba.tif") == rgba[..., :3] * (rgba[..., 3:] > 0)).all()
    assert (seen(tmp_path / "palette.tif")[..., 1] == 255 - grey[..., 0]).all()


def test_a_fourth_band_of_data_is_not_alpha(tmp_path):
    write_geotiff(tmp_path / "a.tif", pixels := noise(4))
    assert (seen(tmp_path / "a.tif", Bands(mean=(0,) * 4)) == pixels).all()
    assert (seen(tmp_path / "a.tif", Bands(chosen=(4, 1, 2))) == pixels[..., [3, 0, 1]]).all()
    for bands in Bands(), Bands(chosen=(1, 2, 5)):
        with pytest.raises(DataError, match="--bands"):
            seen(tmp_path / "a.tif", bands)


def test_another_depth_needs_its_range(tmp_path):
    path = write_image(tmp_path / "deep.png", np.array([[0, 1000, 2000, 9000]], np.uint16))
    with pytest.raises(DataError, match=r"uint16 .* --value-range"):
        seen(path)
    stretched = seen(path, Bands(value_range=(1000, 3000)))
    assert stretched[0, :, 0].tolist() == pytest.approx([0, 0, 127.5, 255])


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("float32", np.nan), ("int16", -9999), ("uint16", 0)]
)
def test_nodata_is_neither_learned_nor_shown(tmp_path, dtype, nodata):
    pixels = noise(2, dtype, 100) + 500
    pixels[:20] = nodata
    write_geotiff(tmp_path / "a.tif", pixels, nodata=nodata)
    found = measure([tmp_path / "a.tif"])
    assert (found.dtype, found.mean) == (dtype, pytest.approx([550, 550], abs=8))
    assert (seen(tmp_path / "a.tif", Bands((5, 6), dtype, found.range))[:20] == (5, 6)).all()


def test_training_images_must_agree(tmp_path):
    write_geotiff(tmp_path / "a.tif", noise(4, np.uint16))
    with pytest.raises(DataError, match="4 bands of uint16"):
        measure([tmp_path / "a.tif", write_image(tmp_path / "b.png")])


@pytest.mark.parametrize("name", ["text.png", "text.tif"])
def test_a_file_that_is_no_image_is_named(tmp_path, name):
    with pytest.raises(DataError, match=f"{name} cannot be read"):
        open_raster(write_text(tmp_path / name, "no image"))


def test_a_header_of_a_trillion_pixels_is_refused(tmp_path):
    data = write_image(tmp_path / "huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 10**6, 10**6) + data[24:29]
    forged = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    virtual = (
        '<VRTDataset rasterXSize="1000000" rasterYSize="1000000"><VRTRasterBand/></VRTDataset>'
    )
    for name, contents in ("huge.png", forged), ("huge.vrt", virtual):
        with pytest.raises(DataError, match="the limit is"):
            open_raster(write_text(tmp_path / name, contents))


def test_a_jpeg_that_is_cut_short_is_refused(tmp_path):
    data = write_image(tmp_path / "a.jpg", noise(3).repeat(4, 0)).read_bytes()
    with pytest.raises(DataError, match="cut short"):
        seen(write_text(tmp_path / "a.jpg", data[: len(data) // 2]))


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(OrientError, match=r"pip install .*\[geo\]"):
        open_raster(tmp_path / "a.tif")
