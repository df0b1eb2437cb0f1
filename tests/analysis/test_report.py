"""The report, in Chromium with no network."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import cloudhpc
from cloudhpc.store.model import Model
from cloudhpc.synthetic import record
from tests.pipeline.launch import run

MARKUP = "<img src=x onerror=document.title=1><!--<script>$^_{$&amp;"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def page():
    """It fails the test if anything is fetched, or the script has an error."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    faults = []
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium, args=QUIET) as browser:
        page = browser.new_page(offline=True)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
        page.on("request", lambda one: None if one.is_navigation_request() else faults.append(one.url))
        yield page
    assert not faults


def hover(page, patch):
    canvas = page.locator("#map")
    x, y = page.evaluate("i => places[i].map(value => value * canvas.clientWidth / canvas.width)", patch)
    canvas.hover(position={"x": x, "y": y})
    return int(page.locator("#tip p").inner_text().splitlines()[0].rpartition(" ")[2])


def test_picking_a_class_and_hovering(inputs, page, tmp_path):
    climate = record.Climate(3, (0, 8, 176, -176), stop="2011-01-01", model=Model.load(inputs[1]).digest)
    record.write(climate, tmp_path / "atlas")
    run(
        "cloudhpc",
        "report",
        tmp_path / "atlas",
        "--store",
        inputs[0],
        "--model",
        inputs[1],
        "--out",
        tmp_path / "r.html",
    )
    page.goto((tmp_path / "r.html").as_uri())
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    expect(page.locator("header")).to_contain_text("Simulated data")
    shown = page.locator("article:visible")
    expect(shown.locator(".rate")).to_contain_text("-")

    page.get_by_role("button", name="Class 2").click()
    expect(shown).to_have_attribute("data-label", "2")
    for part, count in {".patches img": 12, "img.map": 1, "img.trend": 1, ".properties tr": 8}.items():
        expect(shown.locator(part)).to_have_count(count)
    assert shown.locator(".rate").inner_text().startswith("+")
    assert shown.locator(".successors a").all_inner_texts() == ["Class 2", "Class 3", "Class 1"]
    shown.get_by_role("link", name="Class 3").click()
    expect(shown).to_have_attribute("data-label", "3")

    for patch in (0, 1, 2, 119):  # the three kinds grow brighter
        assert hover(page, patch) % 3 == patch % 3
        pixels = page.evaluate(
            "[...document.querySelector('#tip canvas').getContext('2d').getImageData(0, 0, 192, 192).data]"
        )
        assert np.mean(pixels[::4]) // 85 == patch % 3
    page.mouse.down()
    page.mouse.up()
    expect(shown).to_have_attribute("data-label", page.locator("#tip p").inner_text()[6])


def test_names_stay_text_for_images_with_no_place(scenes, inputs, page, tmp_path):
    np.save(arrays := tmp_path / f"{MARKUP}.npy", np.load(scenes / "fields.npz")["fields"][:30])
    cloudhpc.patches(arrays, tmp_path / "p.h5")
    cloudhpc.label(arrays, inputs[1], tmp_path / MARKUP)
    title = f"</title></script>{MARKUP}"
    path = cloudhpc.report(
        tmp_path / MARKUP, tmp_path / "r.html", store=tmp_path / "p.h5", model=inputs[1], title=title
    )
    page.goto(path.as_uri())
    hover(page, 0)
    expect(page.locator("#tip")).to_contain_text(arrays.name)
    expect(page.locator("header p")).to_contain_text(f"{MARKUP}: no patch has both a time and a position")
    assert page.title() == title
    assert arrays.name in page.locator(".patches img").first.get_attribute("title")


def test_a_short_table_alone(page, tmp_path):
    (tmp_path / "t.csv").write_text(f"Label,Timestamp,lat,lon,platform\n2,2003-01-01,1,2,{MARKUP}\n")
    page.goto(cloudhpc.report(tmp_path / "t.csv", tmp_path / "r.html").as_uri())
    expect(page.locator("header")).to_contain_text(MARKUP, ignore_case=True)
    for words in ("Add --store and --model", "trends need patches from 5 calendar years", "was seen again"):
        expect(page.locator("article:visible")).to_contain_text(words)


def test_another_models_patches_are_refused(scenes, inputs, tmp_path):
    with pytest.raises(cloudhpc.CloudhpcError, match="is not the model that labelled this atlas"):
        cloudhpc.report(scenes / "atlas", tmp_path / "r.html", store=inputs[0], model=scenes / "other.safetensors")
