import numpy as np
import pytest
from PIL import Image

import gdldsl
from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from gdldsl.diagnostics import GdlError
from tests.support import spec

GREY = np.array([[0, 10, 20], [30, 40, 250]], np.uint8)
COLOUR = np.dstack([GREY, GREY // 2, 255 - GREY])
MASK = np.array([[0, 1, 1], [0, 0, 1]], np.uint8)


def pictures(x="scalar", y="category(2)", data='x = images(".")  y = "folder"', grid="dims=2"):
    return spec(f"domain g = grid({grid})  input x: {x} on g  output y: {y}  data {{ {data} }}")


def masks(y="category(2)", more="", grid="dims=2"):
    return pictures(
        y=f"{y} on g", data=f'x = images("image")  y = images("label"{more})', grid=grid
    )


def with_palette(indices, colours):
    image = Image.fromarray(np.array(indices, np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


def save(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        else:
            (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path)
    return folder


@pytest.fixture
def read(tmp_path_factory):
    def read(files, source=None, **options):
        folder = save(tmp_path_factory.mktemp("data"), files)
        return read_dataset(folder, analyse_text(source or pictures()), **options)

    return read


@pytest.mark.parametrize(
    ("name", "content", "kind", "wanted"),
    [
        ("a.png", GREY, "scalar", GREY),
        ("a.BMP", GREY, "scalar[3]", [GREY] * 3),
        ("a.tif", COLOUR, "scalar[3]", np.moveaxis(COLOUR, 2, 0)),
        ("a.png", COLOUR, "scalar", (COLOUR @ [0.299, 0.587, 0.114]).round()),
        ("a.png", GREY * np.uint16(257), "scalar[1]", [GREY * np.uint16(257)]),
        ("a.tif", (GREY * np.uint16(200)).astype(">u2"), "scalar", GREY * np.uint16(200)),
        ("a.tif", GREY / np.float32(8), "scalar", GREY / 8),
        ("a.png", MASK > 0, "scalar", MASK * 255),
        ("a.gif", with_palette(MASK, [[9, 9, 9], [70, 70, 70]]), "scalar", 9 + 61 * MASK),
        ("a.png", np.dstack([0 * COLOUR, 255 * MASK]), "scalar", 255 - 255 * MASK),
        ("a.png", np.dstack([GREY, MASK]), "scalar[2]", [GREY, MASK]),
    ],
)
def test_each_kind_of_picture_fills_the_channels_of_its_field(read, name, content, kind, wanted):
    data = read({name: content}, pictures(kind), targets=False)
    assert data.arrays["x"].tolist() == [np.asarray(wanted).tolist()]
    assert data.shapes["g"].tolist() == [[2, 3]]


def test_a_picture_is_turned_as_its_exif_says(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # a quarter turn clockwise sets it upright
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.png", exif=exif)
    data = read_dataset(tmp_path / "a.png", analyse_text(pictures()), targets=False)
    assert data.arrays["x"].tolist() == [GREY.tolist()]
    assert "EXIF" in data.notes[0]


def test_subfolders_are_classes_and_strays_are_skipped(read):
    files = {"train/10.png": GREY + 2, "train/2.png": GREY + 1, "bus/old/2.png": GREY}
    strays = [".DS_Store", "bus/._2.png", "__MACOSX/bus/2.png", "bus/Thumbs.db", "run/run.json"]
    data = read(files | dict.fromkeys(strays, "") | {"run/curves.png": MASK})
    assert data.ids[None].tolist() == ["bus/old/2.png", "train/2.png", "train/10.png"]
    assert data.arrays["x"][:, 0, 0].tolist() == [0, 1, 2]
    assert data.arrays["y"].tolist() == [0, 1, 1] and not data.masks
    assert data.record.classes == {"y": ("bus", "train")}
    assert "reading skips 1 file (`bus/Thumbs.db`)" in data.notes
    assert read({"train/1.png": GREY}, record=data.record).arrays["y"].tolist() == [1]


@pytest.mark.parametrize("layout", ["{role}/{source}/1.png", "{source}/{role}/1.png"])
def test_subfolders_state_roles_above_or_below_a_source(read, layout):
    files = {
        layout.format(role=role, source=source): MASK ^ (role == "train")
        for role in ("test", "train")
        for source in ("image", "label")
    }
    data = read(files, masks())
    assert data.masks["test"]["y"].tolist() == [True, False]
    assert data.arrays["y"].tolist() == [MASK.tolist(), (1 - MASK).tolist()]


def test_stems_pair_the_folders_and_the_lone_ones_are_named(read):
    files = {"image/a.bmp": GREY, "image/b.png": GREY, "Label/B.png": MASK, "Label/c.png": MASK}
    data = read(files, masks())
    assert data.arrays["y"].tolist() == [[[-1] * 3] * 2, MASK.tolist()]
    assert "`image/a.bmp`" in data.notes[0] and "`Label/c.png`" in data.notes[1]


RED, BLUE = [200, 0, 0], [0, 0, 200]


@pytest.mark.parametrize(
    ("kind", "contents"),
    [
        ("category(2)", [MASK, MASK]),
        ("category(2)", [255 * MASK, MASK > 0]),
        ('category(["wall", "cell"])', [np.dstack([255 * MASK] * 3), 255 * MASK]),
        ("category([700, 3])", [np.where(MASK, 3, 700).astype(np.uint16)] * 2),
        ('category(["#C80000", "#0000c8"])', [np.array([RED, BLUE], np.uint8)[MASK]] * 2),
        ("category(5)", [with_palette(MASK, [RED, BLUE])] * 2),
        ("category(2)", [with_palette(MASK, [BLUE, RED]), with_palette(1 - MASK, [RED, BLUE])]),
        ("category(2)", [with_palette(1 - MASK, [[255] * 3, [0] * 3])] * 2),
    ],
)
def test_a_mask_gives_its_classes_however_it_is_stored(read, kind, contents):
    files = {f"label/{row}.png": content for row, content in enumerate(contents)}
    data = read(files | {"image/0.png": GREY, "image/1.png": GREY}, masks(kind))
    assert data.arrays["y"].tolist() == [MASK.tolist()] * 2


def test_later_pictures_are_read_as_those_of_training(read):
    def later(image, label, record):
        return read({"image/0.png": image, "label/0.png": label}, masks(), record=record)

    greys = later(GREY, 255 * MASK, None).record
    assert later(GREY, np.full_like(MASK, 255), greys).arrays["y"].min() == 1
    with pytest.raises(GdlError, match=r"0.png.*row 0, column 1 \(from 0\) is `1`"):
        later(GREY, MASK, greys)
    with pytest.raises(GdlError, match="16-bit, but training's pictures are 8-bit"):
        later(GREY * np.uint16(257), 255 * MASK, greys)
    palette = later(GREY, with_palette(MASK, [RED, BLUE]), None).record
    swapped = with_palette(1 - MASK, [BLUE, RED])
    assert later(GREY, swapped, palette).arrays["y"].tolist() == [MASK.tolist()]


def test_resizing_averages_pictures_and_keeps_the_values_of_masks(read):
    label = np.array([[0, 0, 255, 255, 2, 2]] * 2, np.uint8)
    source = masks("category(3)", ", resize=true, unlabelled=255", "1, 3")
    files = {"image/0.png": np.array([[10] * 3, [30] * 3], np.uint8), "label/0.png": label}
    data = read(files, source.replace('"image"', '"image", resize=true'))
    assert data.arrays["x"].tolist() == [[[20] * 3]]
    assert data.arrays["y"].tolist() == [[[0, -1, 2]]]


def test_a_table_beside_the_pictures_gives_their_fields_and_roles(read):
    text = "Y;x;split\n0,5;b;test\n1,5;image\\a.png;train\n2;gone;train\n"
    files = {"image/a.png": GREY, "image/b.png": GREY, "measured.csv": text}
    data = read(files, pictures(y="scalar", data='x = images("image")'))
    assert data.arrays["y"].tolist() == [1.5, 0.5]
    assert data.masks["test"]["y"].tolist() == [False, True]
    assert any("no picture for the rows `4`" in note for note in data.notes)


TABLE = pictures(y="scalar", data='x = images(".")')


@pytest.mark.parametrize(
    ("files", "source", "words"),
    [
        ({"a/1.png": GREY, "b/1.png": GREY.T}, None, r"b.1.png.*row 1.*3 x 2.*`a/1.png` has 2 x 3"),
        ({"a/1.png": GREY}, pictures(grid="3, 2"), r"(?s)1.png.*`g` has 3 x 2.*resize=true"),
        ({"image/1.png": GREY, "label/1.png": MASK.T}, masks(), r"label.1.png.*3 x 2"),
        ({"a/1.png": GREY, "b/1.png": "text"}, None, r"b.1.png.*cannot read this picture"),
        (
            {"a/1.png": GREY, "a/2.png": GREY.astype(np.uint16)},
            None,
            r"2.png.*16-bit, but `a/1.png`",
        ),
        ({f"{name}/1.png": GREY for name in "abc"}, None, "the 3 subfolders are"),
        ({"1.png": GREY}, None, "none is in one"),
        ({"image/1.png": GREY, "labels/1.png": MASK}, masks(), "did you mean `labels`"),
        ({"image/1.png": GREY, "label/1_mask.png": MASK}, masks(), "unlike `1_mask.png`"),
        ({"image/1.png": GREY, "image/1.bmp": GREY, "label/1.png": MASK}, masks(), "one stem"),
        ({"image/1.png": GREY, "label/1.png": GREY}, masks(), "column 1 .* is `10`"),
        ({"1.png": GREY}, TABLE, "no table beside"),
        ({"1.png": GREY, "labels.csv": "file,y\n1,2\n1.png,3\n"}, TABLE, "row 3.*row 2 is of"),
        ({"a/1.png": GREY, "b/1.png": GREY, "labels.csv": "file,y\n1.png,2\n"}, TABLE, "no row"),
    ],
)
def test_bad_data_is_refused_with_its_file(read, files, source, words):
    with pytest.raises(GdlError, match=words):
        read(files, source)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (pictures(grid="dims=1"), "grid of two axes"),
        (pictures("scalar[5]"), "cannot fill"),
        (pictures("vector(g)"), "cannot fill"),
        (pictures(data='x = images("../a")'), "not within"),
        (pictures(data='x = images("a", resize=true)'), "no size"),
        (pictures(data='x = images("a", unlabelled=0)'), "only an output"),
        (pictures(y="scalar on g", data='y = images("a")'), "no input has any"),
    ],
)
def test_a_spec_that_pictures_cannot_fill_is_refused(source, words):
    with pytest.raises(GdlError, match=words):
        analyse_text(source)


def test_a_run_tests_on_its_folder_and_predicts_loose_pictures(tmp_path, monkeypatch):
    monkeypatch.setenv("GDLC_KERNELS", "0")
    names = [f"{role}/{kind}" for role in ("train", "val", "test") for kind in ("cat", "dog")]
    files = {
        f"{name}/{n}.png": GREY // (2 + i + 6 * n) for i, name in enumerate(names) for n in (0, 1)
    }
    data = save(tmp_path / "pets", files)
    run = gdldsl.train(pictures(grid="2, 3"), data, tmp_path / "run", epochs=1)
    whole = run.predict(data)["y"]
    assert whole.shape == (12, 2) and not whole[0].equal(whole[1])
    assert run.predict(data / "test" / "dog")["y"].allclose(whole[2:4])
    assert run.predict(data / "test" / "cat" / "1.png")["y"].allclose(whole[1:2])
