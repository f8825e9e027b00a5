"""Decoding against Pillow; resizing and boxes against torchvision and Pillow."""

import io
import json
import os
import platform
import random
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.models.detection.transform import GeneralizedRCNNTransform

ORIENTATION = 0x112
# Valid, but outside what libjpeg-turbo 2 decodes.
RARE_JPEGS = {"_dnl": "DNL", "x12_": "a 12-bit JPEG", "lossless": "a lossless JPEG"}


class Images:
    def __init__(self, run, folder):
        self.run, self.folder, self.out = run, folder, folder / "pixels"

    def write(self, data, name="image"):
        path = self.folder / name
        path.write_bytes(data)
        return path

    def probe(self, path):
        return json.loads(self.run("probe", path).stdout)

    def decode(self, path):
        result = self.run("decode", path, self.out)
        assert result.stderr == ""
        width, height = json.loads(result.stdout)["size"]
        return np.fromfile(self.out, np.uint8).reshape(height, width, 3)

    def refusal(self, path):
        message = self.run("decode", path, self.out, status=2).stderr
        assert message.startswith(f"{path}: ") and message.count("\n") == 1
        return message

    def batch(self, path, size, boxes=(), **keys):
        """A training sample's pixels in 8.8 fixed point, and its boxes."""
        ini = data_section(**{"min_size": min(size), "max_size": 4000, "flip": 0, **keys})
        numbers = [number for box in boxes for number in box]
        found = json.loads(self.run("batch", path, self.out, ini, *size, *numbers).stdout)
        height, width = found["size"]
        pixels = np.fromfile(self.out, np.uint16).reshape(*found["padded"], 3)[:height, :width]
        return pixels.astype(np.int64), np.array(found["boxes"], np.float32).reshape(-1, 4)


@pytest.fixture
def images(tool, tmp_path):
    return Images(tool("image_tool"), tmp_path)


def data_section(**keys):
    return "[data]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items())


def noise(width, height):
    return Image.fromarray(np.random.default_rng(1).integers(0, 256, (height, width, 3), np.uint8))


def encoded(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def rgb(path):
    with Image.open(path) as image:
        if image.mode == "I;16":  # Pillow's own conversion saturates
            return np.repeat(np.asarray(image)[..., None] >> 8, 3, axis=2)
        image.info.pop("transparency", None)
        return np.asarray(image.convert("RGB"))


def fixed(image):
    return np.asarray(image).astype(np.int64) * 256


def test_pngsuite(images, shared_data):
    paths = sorted(shared_data("pngsuite").glob("*.png"))
    assert len(paths) == 175
    for path in paths:
        if path.name.startswith("x"):
            assert "PNG" in images.refusal(path)
        else:
            assert np.array_equal(images.decode(path), rgb(path)), path


def test_jpegsuite(images, shared_data):
    paths = sorted(shared_data("jpegsuite").glob("*/*.jpg"))
    assert len(paths) == 51
    for path in paths:
        marks = [mark for mark in RARE_JPEGS if mark in f"{path.parent.name}/{path.name}"]
        if marks:
            assert RARE_JPEGS[marks[0]] in images.run("probe", path, status=2).stderr
        else:
            assert np.array_equal(images.decode(path), rgb(path)), path


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photographs_come_upright(images, shared_data, orientation):
    path = shared_data(f"exif-orientation/Portrait_{orientation}.jpg")
    assert images.probe(path)["orientation"] == orientation
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image)
    assert np.array_equal(images.batch(path, (1200, 1800))[0], fixed(upright))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("byte_order", "<>")
def test_the_annotated_size_decides_the_turn(images, kind, byte_order):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[ORIENTATION] = 6
    path = images.write(encoded(noise(80, 40), kind, exif=exif))
    assert np.array_equal(images.batch(path, (40, 80))[0], fixed(np.rot90(rgb(path), -1)))
    assert np.array_equal(images.batch(path, (80, 40))[0], fixed(rgb(path)))
    message = images.run("batch", path, images.out, "", 80, 41, status=2).stderr
    assert str(path) in message and "80x40" in message and "80x41" in message


@pytest.mark.parametrize(
    "tiff",
    [
        b"II*\0",
        b"II*\0\xff\xff\xff\xff",
        b"II*\0\x08\0\0\0\xff\xff\x12\x01\x03\0",
        b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x09\0\0\0",
    ],
)
def test_damaged_exif_means_no_turn(images, tiff):
    path = images.write(encoded(noise(8, 8), "JPEG", exif=b"Exif\0\0" + tiff))
    assert images.probe(path) == {"size": [8, 8], "orientation": 1, "depth": 8}


@pytest.mark.parametrize(
    "kind, options",
    [
        ("JPEG", {}),
        ("JPEG", {"progressive": True}),
        ("JPEG", {"restart_marker_rows": 1}),
        ("PNG", {}),
    ],
)
def test_a_cut_file_is_refused(images, kind, options):
    data = encoded(noise(64, 64), kind, **options)
    cuts = [20, len(data) // 2, len(data) - 20]
    if kind == "JPEG":  # also just before the last scan and a restart marker
        cuts += [at for at in (data.rfind(b"\xff\xda"), data.rfind(b"\xff\xd1")) if at > 0]
    for cut in cuts:
        assert "cut short" in images.refusal(images.write(data[:cut])), cut


def test_a_cut_jpeg_with_an_end_marker_is_refused(images):
    data = encoded(noise(64, 64), "JPEG")
    assert "premature end" in images.refusal(images.write(data[: len(data) // 2] + b"\xff\xd9"))


def test_harmless_jpeg_faults_change_nothing(images):
    data = encoded(noise(64, 64), "JPEG")
    expected = rgb(images.write(data))
    for faulty in (
        data + bytes(range(16)),
        data[:-2],
        data[:-2] + b"junk" * 4 + data[-2:],
        data.replace(b"\xff\xdb", b"junk\xff\xdb", 1),
        data.replace(b"JFIF\0\x01", b"JFIF\0\x07", 1),
    ):
        assert np.array_equal(images.decode(images.write(faulty)), expected)


@pytest.mark.parametrize("kind, name", [("JPEG", "a.png"), ("PNG", "b.PNG"), ("PNG", "c.jpg")])
def test_content_decides_the_decoder(images, kind, name):
    path = images.write(encoded(noise(33, 17), kind), name)
    assert np.array_equal(images.decode(path), rgb(path))


@pytest.mark.parametrize("marker", [b"Adobe\0d\0\0\0\0\0", b"Adobe\0d\0\0\0\0\2", b"x" * 12])
def test_all_four_inks(images, marker):
    """As CMYK, as the YCCK that Photoshop writes, and with no word on which."""
    inks = np.random.default_rng(2).bytes(64 * 64 * 4)
    data = encoded(Image.frombytes("CMYK", (64, 64), inks), "JPEG")
    at = data.index(b"Adobe")
    path = images.write(data[:at] + marker + data[at + len(marker) :])
    assert np.array_equal(images.decode(path), rgb(path))


def test_sixteen_bits_give_the_eight_bit_pixels(images):
    grey = np.arange(256, dtype=np.uint16).reshape(16, 16)
    path = images.write(encoded(Image.fromarray(grey * 257), "PNG"))
    assert images.probe(path)["depth"] == 16
    assert np.array_equal(images.decode(path), np.dstack([grey] * 3))


@pytest.mark.parametrize("kind, options", [("MPO", {}), ("PNG", {"duration": 50})])
def test_of_several_frames_the_first_is_taken(images, kind, options):
    others = [noise(24, 16).rotate(180)]
    path = images.write(
        encoded(noise(24, 16), kind, save_all=True, append_images=others, **options)
    )
    assert np.array_equal(images.decode(path), rgb(path))


@pytest.mark.parametrize(
    "kind, options, name",
    [
        ("WebP", {}, "a WebP image"),
        ("BMP", {}, "a BMP image"),
        ("TIFF", {}, "a TIFF image"),
        ("TIFF", {"big_tiff": True}, "a TIFF image"),
        ("GIF", {}, "a GIF image"),
        ("JPEG2000", {}, "a JPEG 2000 image"),
        ("JPEG2000", {"no_jp2": True}, "a JPEG 2000 image"),
        ("PPM", {}, "a Netpbm image"),
        ("PDF", {}, "a PDF document"),
    ],
)
def test_other_formats_are_named(images, kind, options, name):
    assert name in images.refusal(images.write(encoded(noise(8, 8), kind, **options), "a.jpg"))


@pytest.mark.parametrize(
    "start, name",
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "a HEIC image"),
        (b"\0\0\0\x1cftypavif\0\0\0\0avifmif1miaf", "an AVIF image"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom", "a video"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "a JPEG XL image"),
        (b"\xff\x0a\xfa\x7f", "a JPEG XL image"),
        (b"\xff\xd8\xff\xf7\0\x0b\x08\0\x08\0\x08\x01\x01\x11\0", "a JPEG-LS image"),
        (bytes(128) + b"DICM", "a DICOM file"),
        (b"II*\0" + bytes(124) + b"DICM", "a DICOM file"),
        (b"\n<!DOCTYPE html>\n<title>404</title>", "a web page"),
        (b"\xef\xbb\xbf<HTML><body>Forbidden", "a web page"),
        (b'<?xml version="1.0"?>\n<svg xmlns="http://www.w3.org/2000/svg"/>', "an SVG drawing"),
        (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "XML text"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:", "git lfs pull"),
        (b"\0\x05\x16\x07\0\x02\0\0Mac OS X", "macOS"),
    ],
)
def test_files_are_named_by_their_first_bytes(images, start, name):
    assert name in images.refusal(images.write(start, "a.jpg"))


def test_files_that_are_no_images(images):
    assert "empty" in images.refusal(images.write(b""))
    assert "not a JPEG or PNG" in images.refusal(images.write(b"Dear reader,"))
    assert "cannot open" in images.refusal(images.folder / "absent.jpg")
    assert "folder" in images.refusal(images.folder)


def test_limits(images):
    png = bytearray(encoded(noise(8, 8), "PNG"))
    png[16:24] = struct.pack(">II", 60000, 50000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = bytearray(encoded(noise(8, 8), "JPEG"))
    frame = jpeg.index(b"\xff\xc0")
    jpeg[frame + 5 : frame + 9] = struct.pack(">HH", 50000, 60000)
    for data in (png, jpeg):
        assert "60000x50000; the limit" in images.refusal(images.write(data))

    data = encoded(noise(8, 8), "JPEG", progressive=True)
    first = data.index(b"\xff\xda")
    scan = data[first : data.index(b"\xff\xc4", first)]
    assert "500 scans" in images.refusal(images.write(data[:first] + scan * 600 + data[first:]))


def test_an_oversized_file_is_refused_unread(images):
    path = images.write(encoded(noise(8, 8), "JPEG"))
    os.truncate(path, 2_000_000_001)  # sparse
    assert "the limit for an image is 2000000000" in images.refusal(path)
    assert "the limit for an image" in images.run("probe", path, status=2).stderr


def torchvision_resize(image, boxes, min_size, max_size):
    transform = GeneralizedRCNNTransform(min_size, max_size, [0] * 3, [1] * 3).eval()
    image, target = transform.resize(image, {"boxes": boxes})
    return image, target["boxes"]


def torchvision_size(width, height, min_size, max_size):
    image, boxes = torch.empty(1, 1, 1, dtype=torch.uint8), torch.zeros(0, 4)
    resized = torchvision_resize(image.expand(1, height, width), boxes, min_size, max_size)[0]
    return resized.shape[2], resized.shape[1]


def detectron2_size(width, height, min_size, max_size):
    """The rule of Detectron2's ResizeShortestEdge."""
    short = min(width, height)
    sides = [min_size if side == short else min_size / short * side for side in (width, height)]
    if max(sides) > max_size:
        sides = [side * (max_size / max(sides)) for side in sides]
    return tuple(int(side + 0.5) for side in sides)


@pytest.mark.parametrize(
    "resize, reference", [("bilinear", torchvision_size), ("antialias", detectron2_size)]
)
def test_sizes(images, resize, reference):
    rng = random.Random(3)
    sizes = [(rng.randint(50, 700), rng.randint(50, 700)) for _ in range(400)]
    ini = data_section(min_size=200, max_size=333, resize=resize)
    lines = images.run("sizes", ini, *(side for size in sizes for side in size)).stdout.splitlines()
    found = [tuple(map(int, line.split())) for line in lines]
    assert found == [reference(*size, 200, 333) for size in sizes]
    assert images.run("sizes", ini, 9000, 2).stdout == "333 1\n"


RESIZES = [
    ((640, 480), 800, 1333),
    ((427, 640), 800, 1333),
    ((1501, 333), 800, 1333),
    ((1000, 777), 96, 1333),
    ((5, 3), 64, 1333),
    ((1, 9), 32, 1333),
    ((97, 64), 64, 1333),
]
FLIPS = [(0, 0), (1, 0), (0, 1)]


@pytest.fixture
def unfused_torch():
    """On one thread, or on Arm, PyTorch's kernel fuses a multiply and an add in the coordinates."""
    if platform.machine() != "x86_64":
        pytest.skip("PyTorch rounds coordinates differently on this processor")
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("unfused_torch")
@pytest.mark.parametrize("size, min_size, max_size", RESIZES)
def test_bilinear_is_torchvisions(images, size, min_size, max_size):
    path = images.write(encoded(noise(*size), "PNG", compress_level=0))
    boxes = np.random.default_rng(4).uniform(0.01, 0.5, (20, 4)) * (size * 2)
    corners = torch.tensor(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])).float()
    tensor = torch.tensor(rgb(path)).permute(2, 0, 1).contiguous() / 255

    for flip, flip_vertical in FLIPS:
        flipped = corners.clone()
        if flip:
            flipped[:, [0, 2]] = size[0] - corners[:, [2, 0]]
        if flip_vertical:
            flipped[:, [1, 3]] = size[1] - corners[:, [3, 1]]
        image, expected_boxes = torchvision_resize(tensor, flipped, min_size, max_size)
        image = image.flip([2] * flip + [1] * flip_vertical).permute(1, 2, 0).double().numpy()

        keys = {"flip": flip, "flip_vertical": flip_vertical}
        pixels, found = images.batch(
            path, size, boxes, min_size=min_size, max_size=max_size, **keys
        )
        assert pixels.shape == image.shape
        assert np.abs(pixels - image * 255 * 256).max() < 0.55  # 0.5 is the rounding to 8.8
        assert np.array_equal(found, expected_boxes.numpy())


@pytest.mark.parametrize("size, min_size, max_size", RESIZES)
def test_antialias_is_pillows(images, size, min_size, max_size):
    image = noise(*size)
    path = images.write(encoded(image, "PNG", compress_level=0))
    expected = fixed(image.resize(detectron2_size(*size, min_size, max_size), Image.BILINEAR))
    for flip, flip_vertical in FLIPS:
        keys = {"resize": "antialias", "flip": flip, "flip_vertical": flip_vertical}
        pixels, _ = images.batch(path, size, min_size=min_size, max_size=max_size, **keys)
        assert np.array_equal(pixels, np.flip(expected, [1] * flip + [0] * flip_vertical))


def upright_draft(path, size, orientation):
    """Pillow's reduced decoding, turned, and the part of it that the picture covers."""
    with Image.open(path) as image:
        _, (_, _, width, height) = image.draft("RGB", size[::-1] if orientation >= 5 else size)
        upright = ImageOps.exif_transpose(image)
        # Turning a map of coverage shows where the partly covered pixels go.
        columns = np.minimum(width - np.arange(image.width), 1)
        rows = np.minimum(height - np.arange(image.height), 1)
    coverage = Image.fromarray(np.outer(rows, columns).astype(np.float32))
    coverage.getexif()[ORIENTATION] = orientation
    coverage = np.asarray(ImageOps.exif_transpose(coverage))
    across, down = coverage[1].tolist(), coverage[:, 1].tolist()
    box = (1 - across[0], 1 - down[0], len(across) - 1 + across[-1], len(down) - 1 + down[-1])
    return upright, box


def oriented_jpeg(image, orientation, **options):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return encoded(image, "JPEG", exif=exif, **options)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_scaled_jpeg_is_pillows_draft(images, orientation):
    path = images.write(oriented_jpeg(noise(403, 301), orientation, subsampling=orientation % 3))
    size = (301, 403) if orientation >= 5 else (403, 301)
    for min_size, shrink in [(151, 1), (150, 2), (70, 4), (33, 8)]:
        target = detectron2_size(*size, min_size, 4000)
        draft, box = upright_draft(path, target, orientation)
        assert draft.width == -(-size[0] // shrink)
        pixels, _ = images.batch(
            path, size, min_size=min_size, resize="antialias", scaled_jpeg="true"
        )
        assert np.array_equal(pixels, fixed(draft.resize(target, Image.BILINEAR, box)))


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_scaled_jpeg_moves_nothing(images, orientation):
    """On a ramp a level is a position. Ignoring the 7/8 of a pixel left over moves it by 7."""
    x, y = np.meshgrid(np.arange(257).clip(0, 255), np.arange(201))
    ramps = Image.fromarray(np.dstack([x, y, x]).astype(np.uint8))
    path = images.write(oriented_jpeg(ramps, orientation, quality=100, subsampling=0))
    size = (201, 257) if orientation >= 5 else (257, 201)
    keys = {"boxes": [(10, 20, 100, 150)], "min_size": 32, "max_size": 32, "flip": 1}
    full, full_boxes = images.batch(path, size, **keys)
    scaled, boxes = images.batch(path, size, scaled_jpeg="true", **keys)
    assert 0 < np.abs(scaled - full).max() < 3 * 256
    assert np.array_equal(boxes, full_boxes)


def test_scaled_jpeg_leaves_a_png_alone(images):
    path = images.write(encoded(noise(203, 101), "PNG"))
    scaled, _ = images.batch(path, (203, 101), min_size=32, scaled_jpeg="true")
    assert np.array_equal(scaled, images.batch(path, (203, 101), min_size=32)[0])
