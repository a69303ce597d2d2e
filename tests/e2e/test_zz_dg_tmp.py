import os, re, subprocess, sys
LK = '''
import asyncio, os, wave, aiohttp
from livekit import rtc
from livekit.plugins import deepgram
async def main():
    w = wave.open("stenofarm/speech/sample.wav")
    f = rtc.AudioFrame(w.readframes(w.getnframes()), w.getframerate(), 1, w.getnframes())
    async with aiohttp.ClientSession() as s:
        stt = deepgram.STT(api_key=os.environ["STENOFARM_API_KEY"], base_url=os.environ["STENOFARM_URL"]+"/v1/listen", http_session=s)
        print((await stt.recognize(f)).alternatives[0].text)
asyncio.run(main())
'''
def test_it(farm):
    env = os.environ | {"STENOFARM_URL": farm.settings.url, "STENOFARM_API_KEY": farm.settings.api_key}
    code = re.search(r"## Deepgram\n\n```python\n(.*?)```", open("docs/start/compatible.md").read(), re.S)[1]
    for py, c in ((sys.executable, code), ("/tmp/lk/bin/python", LK)):
        r = subprocess.run([py, "-c", c], env=env, capture_output=True, text=True, timeout=60)
        print("OUT", r.returncode, r.stdout, r.stderr[-600:])
