"""Recordings, judged by playing them."""

import io
import json
import shlex

from PIL import Image

from harness import wait_for


def record(desktop, action, **fields):
    return desktop.http.post("/v2/computer/record", json={"action": action, **fields})


def probe(desktop, path):
    return json.loads(desktop.sandbox.run(f"ffprobe -show_streams -of json {shlex.quote(path)}").stdout)["streams"][0]


def brightness(desktop, path, seek, point):
    frame = desktop.sandbox.capture(f"ffmpeg {seek} -i {shlex.quote(path)} -frames:v 1 -c:v bmp -f image2pipe -")
    return Image.open(io.BytesIO(frame)).convert("L").getpixel(point)


def test_a_recording_shows_what_happened(desktop, make_witness):
    display = desktop.sandbox.sdk.display
    started = display.record(action="start", save_path="videos/it's 100%d: a demo.mp4").data
    assert (started.status, started.save_path) == ("recording", "/home/gem/videos/it's 100%d: a demo.mp4")
    assert record(desktop, "start").status_code == 409
    resize = desktop.http.post("/v1/browser/config", json={"resolution": {"width": 800, "height": 600}})
    assert resize.status_code == 409

    point = make_witness(desktop).on_pad(300, 20)
    shown_at = display.record(action="status").data.duration
    wait_for(lambda: display.record(action="status").data.duration > shown_at + 1)
    stopped = display.record(action="stop").data
    assert stopped.status == "stopped"
    assert stopped.file_size_bytes == len(desktop.sandbox.read(stopped.save_path))

    video = probe(desktop, stopped.save_path)
    assert (video["codec_name"], video["width"], video["height"], video["r_frame_rate"]) == ("h264", 1280, 1024, "5/1")
    assert abs(float(video["duration"]) - stopped.duration) < 0.5
    assert brightness(desktop, stopped.save_path, "", point) < 100
    assert brightness(desktop, stopped.save_path, "-sseof -0.5", point) > 200


def test_a_recording_that_was_killed_is_no_success(desktop):
    record(desktop, "start", fps=1).raise_for_status()
    desktop.sandbox.run(f"kill -KILL {desktop.processes('ffmpeg')[0]}")
    answer = record(desktop, "stop")
    assert (answer.status_code, "SIGKILL" in answer.text) == (503, True)


def test_a_recording_ends_by_itself(desktop):
    path = record(desktop, "start", max_duration=0.5, fps=10, width=641).json()["data"]["save_path"]
    wait_for(lambda: record(desktop, "status").json()["data"]["status"] == "stopped")
    video = probe(desktop, path)
    assert (video["width"], video["height"], float(video["duration"])) == (640, 512, 0.5)
    assert record(desktop, "stop").json()["data"]["save_path"] == path


def test_bad_settings_start_no_recording(desktop):
    for fields, cause in [
        ({"save_path": "/usr/video.mp4"}, "Permission denied"),
        ({"save_path": "/tmp"}, "not a regular file"),
        ({"fps": 0}, "fps"),
        ({"crf": 52}, "crf"),
        ({"max_duration": 0}, "max_duration"),
        ({"width": 100_000}, "width"),
    ]:
        answer = record(desktop, "start", **fields)
        assert (answer.status_code, cause in answer.json()["message"]) == (400, True), answer.text
    assert record(desktop, "pause").status_code == 422
    assert not desktop.processes("ffmpeg")
