import math
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import torch
from helpers import write_image, write_text
from PIL import ExifTags, Image, ImageOps

import d2_orient
from d2_orient import DataError
from d2_orient.data.generated import generate_scene, write_geotiff
from d2_orient.data.rasters import Bands, open_raster
from d2_orient.data.rasters.statistics import measure
from d2_orient.deploy import load_model
from d2_orient.tiling import Resize

MODEL = Path(__file__).parents[1] / "fixtures/format_1.pth"
FILL = (1, 2, 3)


def seen(path, bands=None):
    return (bands or Bands(FILL)).view(open_raster(path))[:, :]


@pytest.fixture(scope="module")
def scene():
    return generate_scene(np.random.default_rng(5), 256)[0].clip(20, 210)


def gaps(kind):
    y, x = np.mgrid[:256, :256]
    if kind == "stripes":
        return (y + x // 8) % 40 < 2
    rough = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(256, 256)), (0, 0), 6)
    return rough > np.quantile(rough, 0.8)


@pytest.mark.parametrize("nodata", [0, 255])
@pytest.mark.parametrize("kind", ["stripes", "ragged"])
def test_eight_bit_nodata_is_as_good_as_a_mask(tmp_path, scene, kind, nodata):
    missing = gaps(kind)[..., None]
    write_geotiff(path := tmp_path / "a.tif", np.where(missing, nodata, scene), nodata=nodata)
    wrong = (seen(path) != np.where(missing, FILL, scene)).any(2)
    _, regions = cv2.connectedComponents(gaps(kind).astype(np.uint8))
    specks = np.bincount(regions.ravel())[regions] <= 32  # which cannot be told from glints
    assert not (wrong & ~specks).any()
    view = Bands(FILL).view(open_raster(path))
    assert (view[101:140, 57:200] == view[:, :][101:140, 57:200]).all()
    assert measure([path]).mean == pytest.approx(scene[~missing[..., 0]].mean(0), abs=2)


@pytest.mark.parametrize("nodata", [0, 255])
def test_glints_and_shadows_stay_data(tmp_path, scene, nodata):
    pixels = scene.copy()
    pixels[10, 10] = pixels[20:24, 20:24] = nodata
    y, x = np.mgrid[:256, :256]
    glow = (3 - np.hypot((x - 128) / 12, (y - 128) / 5)).clip(0, 1)[..., None]
    pixels = np.round(pixels + glow * (nodata - pixels.astype(float))).astype(np.uint8)
    write_geotiff(tmp_path / "a.tif", pixels, nodata=nodata)
    assert (pixels == nodata).all(2).sum() > 500
    assert (seen(tmp_path / "a.tif") == pixels).all()


@pytest.mark.parametrize(
    ("name", "mode", "orientation"),
    [("a.webp", "RGBA", 1), ("a.png", "LA", 1), *(("a.png", "RGBA", n) for n in range(1, 9))],
)
def test_a_pictures_alpha_is_a_mask(tmp_path, scene, name, mode, orientation):
    image = Image.fromarray(np.dstack([scene, ~gaps("ragged") * np.uint8(255)])[:200]).convert(mode)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / name, exif=exif, lossless=True)
    upright = np.array(ImageOps.exif_transpose(Image.open(tmp_path / name)).convert("RGBA"))
    assert (seen(tmp_path / name) == np.where(upright[..., 3:], upright[..., :3], FILL)).all()


def test_a_transparent_colour_of_a_palette_is_missing(tmp_path):
    image = Image.fromarray(gaps("stripes").astype(np.uint8), "P")
    image.putpalette([90, 100, 110, 255, 0, 255])
    image.save(tmp_path / "a.png", transparency=1)
    rasterio.shutil.copy(tmp_path / "a.png", tmp_path / "a.vrt", driver="VRT")
    expected = np.where(gaps("stripes")[..., None], FILL, (90, 100, 110))
    assert (seen(tmp_path / "a.png") == expected).all()
    assert (seen(tmp_path / "a.vrt") == expected).all()


@pytest.mark.parametrize("place", ["middle", "all but an island"])
def test_an_empty_part_does_not_make_infrared_alpha(tmp_path, place):
    pixels = np.random.default_rng(0).integers(1, 256, (700, 700, 4), np.uint8)
    empty = np.full((700, 700), place != "middle")
    empty[(slice(150, 550) if place == "middle" else slice(40, 100),) * 2] ^= True
    pixels[empty] = 0
    write_geotiff(tmp_path / "infrared.tif", pixels)
    pixels[~empty, 3] = 255
    write_geotiff(tmp_path / "alpha.tif", pixels)
    assert open_raster(tmp_path / "infrared.tif").layout.colours == [0, 1, 2, 3]
    assert open_raster(tmp_path / "alpha.tif").layout.colours == [0, 1, 2]


def test_the_pages_of_a_tiff_are_its_bands(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 60, 5), np.uint8)
    cv2.imwritemulti(str(tmp_path / "a.tiff"), [*cv2.split(pixels), pixels[::4, ::4, 0].copy()])
    assert (seen(tmp_path / "a.tiff", Bands((0,) * 5)) == pixels).all()
    assert (seen(tmp_path / "a.tiff", Bands(chosen=(5, 1, 2))) == pixels[..., [4, 0, 1]]).all()


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_gdal_refuses_a_picture_that_is_cut_short(tmp_path, scene, name):
    contents = write_image(tmp_path / name, scene).read_bytes()
    path = write_text(tmp_path / name, contents[: len(contents) // 2])
    write_text(tmp_path / f"{name}.aux.xml", "<PAMDataset><SRS>EPSG:32631</SRS></PAMDataset>")
    with pytest.raises(DataError, match="cannot be read"):
        seen(path)


@pytest.mark.parametrize(
    ("image", "world", "projection"),
    [("a.png", "a.pgw", "a.prj"), ("a.JPG", "a.JGW", "a.PRJ"), ("a.tif", "a.wld", "a.prj")],
)
def test_a_world_file_with_a_projection_is_georeferencing(tmp_path, image, world, projection):
    path = write_image(tmp_path / image)
    write_text(tmp_path / world, "0.5\r\n0\r\n0\r\n-0.5\r\n500000.25\r\n5999999.75\r\n")
    assert open_raster(path).georeference is None
    write_text(tmp_path / projection, rasterio.CRS.from_epsg(32631).to_wkt(version="WKT1_ESRI"))
    grid = open_raster(path).georeference
    assert grid.to_map(np.array([2.0, 4.0])).tolist() == [500_001, 5_999_998]
    assert grid.to_lon_lat(np.zeros((1, 2)))[0, 0] == pytest.approx(3)


@pytest.mark.parametrize(("top", "factor"), [(1, 10_000), (1, 255), (10_000, 1), (1, -30)])
def test_values_in_other_units_are_refused(tmp_path, scene, top, factor):
    bands = Bands(dtype="float32", range=(0, top))
    write_geotiff(tmp_path / "right.tif", right := scene / np.float32(255 / top))
    write_geotiff(tmp_path / "wrong.tif", scene / np.float32(255 / factor))
    assert (seen(tmp_path / "right.tif", bands) == right).all()
    with pytest.raises(DataError, match=r"wrong\.tif holds values from .* --value-range"):
        seen(tmp_path / "wrong.tif", bands)


def test_nodata_that_is_not_declared_is_missing_if_it_is_far_below_the_range(tmp_path, scene):
    pixels = scene / np.float32(255)
    pixels[:200] = -9999
    write_geotiff(tmp_path / "a.tif", pixels)
    shown = seen(tmp_path / "a.tif", Bands(FILL, "float32", (0, 1)))
    assert (shown == np.where(pixels < 0, FILL, pixels)).all()


def test_a_picture_scaled_to_one_is_refused_by_the_model(scene):
    with pytest.raises(DataError, match="takes 0 to 255"):
        load_model(MODEL).detector([{"image": torch.from_numpy(scene).permute(2, 0, 1) / 255}])


def test_pixels_are_made_square_for_a_model_of_plain_pictures(tmp_path):
    pixels, squash = cv2.imread(str(MODEL.with_name("scene.png")))[..., ::-1], 5
    degrees, latitude = 0.5 / 111_650, math.degrees(math.acos(1 / squash))
    grid = degrees, 0, 15, 0, -degrees, latitude
    write_geotiff(tmp_path / "a.tif", pixels.repeat(squash, 1), grid, "EPSG:4326")
    (plain,) = d2_orient.predict(MODEL, MODEL.with_name("scene.png"))
    (polar,) = d2_orient.predict(MODEL, tmp_path / "a.tif")
    pairs = (torch.from_numpy(c) for c in (plain.corners, polar.corners / (squash, 1)))
    assert len(polar.scores) == len(plain.scores) > 2
    assert d2_orient.geometry.pairwise_polygon_iou(*pairs).amax(1).min() > 0.8


def test_the_longer_side_is_that_on_the_ground():
    assert Resize(longer_side=800).factors(400, 1000, (0.1, 0.5)) == pytest.approx([0.4, 2])
    with pytest.raises(DataError, match="too far from square"):
        Resize().factors(400, 1000, (0.0, 0.5))
