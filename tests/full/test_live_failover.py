"""A live stream rides out failovers of real Valkey."""

from stenofarm.speech.sample import SAMPLE_TEXT
from tests.support import media
from tests.support.farm import PATIENCE_SECONDS, running_farm, wait_for
from tests.support.hosted_services import valkey_pair
from tests.support.live_client import STOP, open_stream, read_until, said, send


def test_no_word_is_lost_or_repeated_when_the_primary_is_demoted(tmp_path):
    once = media.join(media.speech(), media.silence(1.5))
    with (
        valkey_pair(tmp_path / "valkey") as broker,
        running_farm(
            tmp_path / "farm",
            "--model=whisper-tiny",
            broker_url=broker.url,
            live_idle_seconds=PATIENCE_SECONDS,
        ) as farm,
    ):
        with open_stream(farm, language="en") as socket:
            send(socket, once[:48_000])
            messages = read_until(socket, "partial")
            broker.fail_over(move_endpoint=False)
            send(socket, once[48_000:])
            wait_for(lambda: "lost its worker" in (farm.data / "logs" / "api.log").read_text())
            broker.move_endpoint()
            send(socket, once)
            socket.send(STOP)
            messages += read_until(socket)
        assert messages[-1]["type"] == "done"
        assert said(messages) == media.stems(SAMPLE_TEXT) * 2

        def takes_a_stream():
            with open_stream(farm) as socket:
                socket.send(STOP)
                return read_until(socket)[-1]["type"] == "done"

        # This time the worker's slot is waiting for an offer.
        broker.fail_over()
        wait_for(takes_a_stream)
