"""A server on loopback that answers as Open-Meteo's documentation says."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np


def simple_weather(name, run, seconds):
    """The temperature tells which run it is from."""
    return np.full(len(seconds), 10.0 + run if name == "temperature_2m" else 100.0)


class WeatherServer(ThreadingHTTPServer):
    """`weather(variable, days before, epoch seconds)` gives the values. `refusal` is a status and a body."""

    def __init__(self, weather=simple_weather):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.weather, self.queries, self.refusal, self.may_answer = weather, [], None, threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1/forecast"
        self.settings = {"latitude": 22.76, "longitude": 113.61, "url": self.url}
        self.may_answer.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.may_answer.set()
        self.shutdown()
        self.server_close()

    def answer(self, query):
        if "start_date" in query:
            first, last = (np.datetime64(query[end], "D").astype(int) for end in ("start_date", "end_date"))
        else:
            today = int(time.time()) // 86400
            first, last = today - int(query["past_days"]), today + int(query["forecast_days"]) - 1
        if query["timeformat"] != "unixtime" or last > time.time() // 86400 + 15:
            return 400, {"error": True, "reason": "Parameter 'end_date' is out of allowed range"}
        hourly = {"time": list(range(86400 * first, 86400 * (last + 1), 3600))}
        for name in query["hourly"].split(","):
            variable, _, run = name.partition("_previous_day")
            values = self.weather(variable, int(run or 0), np.array(hourly["time"]))
            hourly[name] = [None if np.isnan(value) else round(value, 1) for value in values.tolist()]
        return 200, {"latitude": 22.75, "utc_offset_seconds": 0, "hourly_units": {"time": "unixtime"}, "hourly": hourly}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        self.server.queries.append(query)
        self.server.may_answer.wait()
        status, body = self.server.refusal or self.server.answer(query)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass
