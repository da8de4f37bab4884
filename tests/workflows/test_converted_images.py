"""What `convert` makes of images: they load in the tool named, and keep their place and mask."""

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from helpers import command, write_image, write_text
from PIL import Image

from d2_orient.data.formats import read_dataset
from d2_orient.data.generated import write_geotiff
from d2_orient.data.rasters import open_raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

PIXELS = np.random.default_rng(0).integers(1, 255, (80, 96, 3), np.uint8)
VALID = np.tile(np.arange(96) >= 60, (80, 1))
GRID = (0.4, 0.3, 400_000, 0.3, -0.4, 4_000_000), "EPSG:32733"


def tiff(folder, pixels=PIXELS, grid=GRID, **profile):
    write_geotiff(folder / "a.tif", pixels, *grid, **profile)
    return folder / "a.tif"


def masked(image, inside):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=inside), rasterio.open(image, "r+") as file:
        file.write_mask(VALID)
    return image


def by_gdal(folder, name, driver, pixels=PIXELS, mask=False):
    source = tiff(folder.parents[2], pixels)
    folder.mkdir(parents=True)
    rasterio.shutil.copy(masked(source, True) if mask else source, folder / name, driver=driver)
    return folder / name


def with_world_file(folder):
    write_text(folder / "a.JGW", "0.5\n0\n0\n-0.5\n500000\n6000000\n")
    write_text(folder / "a.prj", rasterio.CRS.from_epsg(32631).to_wkt())
    return write_image(folder / "a.jpg", PIXELS)


def turned(folder):
    folder.mkdir(parents=True)
    (exif := Image.Exif())[274] = 6
    Image.fromarray(PIXELS).save(folder / "a.jfif", exif=exif)
    return folder / "a.jfif"


IMAGES = {  # how to make one, and its suffix in YOLO's and COCO's folders
    "world file": (with_world_file, ".jpg .jpg"),
    "turned JFIF": (turned, ".jpg .jpg"),
    "JPEG with .aux.xml": (lambda f: by_gdal(f, "a.jpg", "JPEG"), ".jpg .jpg"),
    "PNG with .msk": (lambda f: by_gdal(f, "a.PNG", "PNG", mask=True), ".PNG .PNG"),
    "TIFF with .msk": (lambda f: masked(tiff(f), False), ".tif .tif"),
    "TIFF with a mask inside": (lambda f: masked(tiff(f), True), ".png .tif"),
    "grey with nodata": (
        lambda f: tiff(f, (PIXELS * VALID[..., None])[..., :1], nodata=0),
        ".png .tif",
    ),
    "ZSTD in degrees": (
        lambda f: tiff(f, grid=((1e-5, 0, 18, 0, -1e-5, 63), "EPSG:4326"), compress="zstd"),
        ".png .png",
    ),
    "VRT": (lambda f: by_gdal(f, "a.vrt", "VRT"), ".png .png"),
    "Imagine": (lambda f: by_gdal(f, "a.img", "HFA"), ".png .png"),
}


def converted(image, to, tmp_path):
    write_text(tmp_path / "data/train/labelTxt/a.txt", "10 20 50 20 50 30 10 30 ship 0")
    command("convert", tmp_path / "data", "--to", to, "--output", tmp_path / "copy")
    (scene,) = read_dataset(tmp_path / "copy").scenes
    rasters = open_raster(image), open_raster(scene.image)
    (pixels, missing), (copied, missing_there) = (
        raster.read(slice(None), slice(None), raster.layout.colours) for raster in rasters
    )
    assert (pixels == copied).all()
    assert np.array_equal(*(False if m is None else m for m in (missing, missing_there)))
    assert rasters[0].pixel_size == pytest.approx(rasters[1].pixel_size)
    if rasters[0].georeference:
        places = (raster.georeference.to_lon_lat(scene.quads) for raster in rasters)
        np.testing.assert_allclose(*places, atol=1e-9, rtol=0)
    return scene.image, pixels, missing


@pytest.mark.parametrize("to", ["dota", "yolo", "coco"])
@pytest.mark.parametrize("kind", IMAGES)
def test_images_load_in_opencv_and_keep_their_place_and_mask(kind, to, tmp_path):
    make, suffixes = IMAGES[kind]
    image = make(tmp_path / "data/train/images")
    copy, pixels, missing = converted(image, to, tmp_path)
    assert copy.suffix == [".png", *suffixes.split()][["dota", "yolo", "coco"].index(to)]
    assert (open_raster(copy).georeference is None) == (kind == "turned JFIF")
    if any(word in kind for word in ("msk", "mask", "nodata")):
        assert np.array_equal(missing[..., 0], ~VALID)
    assert (cv2.imread(str(copy))[..., ::-1] == pixels).all()


@pytest.mark.parametrize(("name", "driver"), [("a.tif", "GTiff"), ("a.vrt", "VRT")])
def test_what_no_png_can_hold_stays_whole_and_is_explained(name, driver, tmp_path, capsys):
    deep = np.dstack([PIXELS, PIXELS]).astype(np.uint16) * 200
    image = by_gdal(tmp_path / "data/train/images", name, driver, deep, mask=True)
    assert converted(image, "dota", tmp_path)[0].suffix == ".tif"
    assert "6 bands of uint16" in capsys.readouterr().out
