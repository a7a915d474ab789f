"""Posting events to a web address, most urgent first, until each is accepted."""

import http.client
import logging
import re
import socket
import ssl
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from html import escape
from threading import Thread
from urllib.parse import SplitResult

import msgspec
from pydantic_core import from_json

from edgeshm.alarms import Event
from edgeshm.errors import InputError
from edgeshm.site.gateway import WebhookSettings, split_address
from edgeshm.site.secrets import read_secret
from edgeshm_device.credentials import WEBHOOK
from edgeshm_device.storage.journal import Journal, Unsent

log = logging.getLogger(__name__)

DEADLINE_S = 15
_URGENT = 3
# How many posts may be under way when another starts. The last places are for a level 3 that was never tried.
_ROOM, _ROOM_URGENT, _ROOM_NEW_URGENT = 6, 10, 16
_EVENTS_A_THREAD = 10  # of one alarm, so that its backlog need not wait for a turn of the loop after each
_LONGEST_PAUSE_S, _LONGEST_URGENT_PAUSE_S = 120, 30
_DOWN_AFTER = 3  # events that fail at their first try, with no success between them
_NEW_EVENT_PAUSE_S = 5
_OVERTAKE_AFTER_S = 2
_PAGE, _MOST_PAGES = 2000, 5
_LONGEST_BODY = 65536


@dataclass
class _Delivery:
    """An event that waits. `early`: it was accepted ahead of older events of its alarm.

    `held_since` is when those began to hold it up.
    """

    unsent: Unsent
    raises: bool
    failures_before: int  # of all events, when this one was first seen
    tries: int = 0
    due: float = -float("inf")
    reason: str | None = None
    held_since: float | None = None
    early: bool = False


class Webhook:
    """Posts from threads, so that a slow server never delays the readings. The address is a secret.

    `failures` counts failures in a row, of the receiver or of one event. Posts that fail together count once.
    """

    def __init__(self, settings: WebhookSettings) -> None:
        try:
            url = read_secret(WEBHOOK, settings.url_file) or settings.url or ""
            self._address = split_address(url.strip(), "http", "https")
        except ValueError as error:
            raise InputError(f"The webhook's address cannot be used: {error}") from None
        self.fault: str | None = None
        self.failures = 0
        self._journal: Journal | None = None
        self._queues: dict[str, list[_Delivery]] = {}
        self._posts: dict[str, _Posting] = {}
        self._rounds = self._first_failures = 0  # since the last success
        self._all_failures = 0
        self._look_at = self._probe_at = self._new_event_at = -float("inf")

    def serve(self, journal: Journal, now: float) -> None:
        """`now` is monotonic, in seconds."""
        changed = self._collect(now)
        if journal is not self._journal:
            self._journal, self._queues, self._look_at = journal, {}, -float("inf")
        began = time.monotonic()
        looks = began >= self._look_at
        if looks:
            self._look(journal)
        if changed or looks:
            self._start_posts(journal, now)
            self._report()
        if looks and self._queues:
            # A long outbox must not take more than a twentieth of the loop's time.
            self._look_at = began + min(20 * (time.monotonic() - began), 1)

    def _look(self, journal: Journal) -> None:
        known = {one.unsent.line: one for queue in self._queues.values() for one in queue}
        self._queues = {}
        for _ in range(_MOST_PAGES):
            page = journal.unsent("webhook", _PAGE, skip_alarms=set(self._queues))
            for unsent in page:
                delivery = known.get(unsent.line) or _Delivery(unsent, _raises(unsent), self._all_failures)
                self._queues.setdefault(unsent.alarm, []).append(delivery)
            if len(page) < _PAGE:
                break

    def _collect(self, now: float) -> bool:
        """Takes the answers of the posts that have ended, and says whether there were any."""
        ended = [alarm for alarm, post in self._posts.items() if post.has_ended()]
        answered = [(post, *pair) for post in map(self._posts.pop, ended) for pair in post.answered()]
        # Failures come last, so that they are not hidden by a success in the same turn.
        for post, delivery, reason in sorted(answered, key=lambda answer: answer[2] is not None):
            if reason:
                self._failed(post, delivery, reason, now)
            else:
                self._accepted(post, delivery)
        return bool(ended)

    def _accepted(self, post: "_Posting", delivery: _Delivery) -> None:
        if self._first_failures >= _DOWN_AFTER:
            for queue in self._queues.values():
                if _urgency(queue) >= _URGENT:
                    queue[0].due = -float("inf")
        self._rounds = self._first_failures = 0
        self._probe_at = -float("inf")
        if post.early:
            # It is sent again in its turn, so that an older event is never the last word on its alarm.
            delivery.early, delivery.tries, delivery.reason = True, 0, None
            return
        post.journal.delivered("webhook", delivery.unsent.line)
        queue = self._queues.get(delivery.unsent.alarm, [])
        if queue and queue[0] is delivery:
            del queue[0]
            if queue:
                queue[0].due = -float("inf")
            else:
                del self._queues[delivery.unsent.alarm]

    def _failed(self, post: "_Posting", delivery: _Delivery, reason: str, now: float) -> None:
        self._first_failures += delivery.tries == 0
        self._all_failures += 1
        delivery.tries, delivery.reason = delivery.tries + 1, reason
        if post.early:
            # It is tried again only just after the older event, so that an outage ends with the two in order.
            delivery.due = float("inf")
            return
        queue = self._queues.get(delivery.unsent.alarm, [delivery])
        for later in queue:
            later.due = now
        delivery.due = now + _pause(delivery.tries, _urgency(queue))
        if now >= self._probe_at:
            self._rounds += 1
            self._probe_at = now + _pause(self._rounds, max(map(_urgency, self._queues.values()), default=0))

    def _report(self) -> None:
        failing = (one for queue in self._queues.values() for one in queue if one.reason)
        worst = max(failing, key=lambda one: one.tries, default=None)
        fault = f"The webhook is not taking events: {worst.reason}. Check [webhook]." if worst else None
        if fault and fault != self.fault:
            log.warning("%s Trying again.", fault)
        self.fault, self.failures = fault, max(self._rounds, worst.tries) if worst else 0

    def _start_posts(self, journal: Journal, now: float) -> None:
        down = self._first_failures >= _DOWN_AFTER
        ready = []
        for alarm, queue in self._queues.items():
            if delivery := self._next_of(alarm, queue, now):
                # Probes take the newest event, because the older ones may all be refused for one reason.
                line = -delivery.unsent.line if down else delivery.unsent.line
                ready.append(((-_urgency(queue), delivery.tries, line), delivery, queue))
        for _, delivery, queue in sorted(ready, key=lambda one: one[0]):
            urgent, early = _urgency(queue) >= _URGENT, delivery is not queue[0]
            room = _ROOM if not urgent else _ROOM_URGENT if delivery.tries else _ROOM_NEW_URGENT
            if len(self._posts) < room and (early or not down or self._may_probe(queue, now, urgent=urgent)):
                run = [delivery] if early else queue[:_EVENTS_A_THREAD]
                self._posts[delivery.unsent.alarm] = _Posting(self._address, journal, run, urgent=urgent, early=early)

    def _next_of(self, alarm: str, queue: list[_Delivery], now: float) -> _Delivery | None:
        """The alarm's oldest event, unless a graver one has waited too long behind it."""
        head, post = queue[0], self._posts.get(alarm)
        least = min(head.unsent.level + 1, _URGENT)
        grave = next((one for one in reversed(queue) if one.raises and one.unsent.level >= least), head)
        if grave is not head and not grave.early and (post or head.tries):
            grave.held_since = now if grave.held_since is None else grave.held_since
            if now >= max(grave.held_since + _OVERTAKE_AFTER_S, grave.due):
                if post is None and head.tries:
                    return grave
                if post and post.current is not grave and not grave.tries:
                    post.stop("it answers too slowly")
        return head if post is None and now >= head.due else None

    def _may_probe(self, queue: list[_Delivery], now: float, *, urgent: bool) -> bool:
        """A receiver that seems down gets one level 3 and one other event after each pause. It may be back by the
        time that a new event comes, so that is tried without the pause."""
        is_new = not queue[0].tries and queue[-1].failures_before == self._all_failures
        if is_new and urgent:
            return True
        if is_new and now >= self._new_event_at:
            self._new_event_at = now + _NEW_EVENT_PAUSE_S
            return True
        return now >= self._probe_at and not any(post.urgent == urgent for post in self._posts.values())


def _urgency(queue: list[_Delivery]) -> int:
    return max(one.unsent.level for one in queue)


def _raises(unsent: Unsent) -> bool:
    return msgspec.json.decode(unsent.event).get("state") == "raised"


def _pause(failures: int, level: int) -> float:
    return min(2 ** min(failures - 1, 10), _LONGEST_URGENT_PAUSE_S if level >= _URGENT else _LONGEST_PAUSE_S)


class _Posting:
    """A thread that posts some events of one alarm in order, until one fails."""

    def __init__(
        self, address: SplitResult, journal: Journal, run: list[_Delivery], *, urgent: bool, early: bool
    ) -> None:
        self.journal, self.urgent, self.early, self.current = journal, urgent, early, run[0]
        self._address, self._run = address, run
        self._reasons: list[str | None] = []
        self._deadline = time.monotonic() + DEADLINE_S
        self._socket: socket.socket | None = None
        self._stopped = False
        self._thread = Thread(target=self._post_all, args=(self._reasons,), name="webhook", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            self._reasons.append("the gateway cannot start a thread")

    def has_ended(self) -> bool:
        """A socket's timeout covers one read, so the deadline for a whole request is kept from outside the thread."""
        if not self._stopped and self._thread.is_alive() and time.monotonic() >= self._deadline:
            self.stop(f"it gives no whole answer in {DEADLINE_S} s")
        return self._stopped or not self._thread.is_alive()

    def answered(self) -> list[tuple[_Delivery, str | None]]:
        """Each event that was posted, with the reason if it was not accepted."""
        return list(zip(self._run, self._reasons, strict=False))

    def stop(self, reason: str) -> None:
        if self._stopped:
            return
        # The thread keeps the old list, so what it makes of the broken connection is not heard.
        self._reasons = [*self._reasons, reason]
        self._stopped = True
        if connection := self._socket:
            with suppress(OSError):
                # The base class's method, because TLS's own is not safe from a second thread.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def _post_all(self, reasons: list[str | None]) -> None:
        for delivery in self._run:
            if self._stopped or any(reasons):
                return
            self.current, self._deadline = delivery, time.monotonic() + DEADLINE_S
            try:
                reasons.append(self._post(delivery.unsent.event))
            # An error's own text may quote the address.
            except ssl.SSLError as error:
                reasons.append(f"TLS fails ({getattr(error, 'reason', None) or type(error).__name__})")
            except OSError as error:
                reasons.append(error.strerror or type(error).__name__)
            except Exception as error:
                reasons.append(type(error).__name__)

    def _post(self, event: str) -> str | None:
        """Redirects are not followed: they would turn the post into a GET that seems to succeed."""
        address = self._address
        path = (address.path or "/") + (f"?{address.query}" if address.query else "")
        # Chat services show `text`, and read angle brackets in it as links and mentions.
        text = escape(Event.from_json(0, event).describe(), quote=False)
        body = msgspec.json.encode(msgspec.json.decode(event) | {"text": text})
        if address.scheme == "https":
            server: http.client.HTTPConnection = http.client.HTTPSConnection(
                address.netloc, timeout=DEADLINE_S, context=_tls_context()
            )
        else:
            server = http.client.HTTPConnection(address.netloc, timeout=DEADLINE_S)
        with closing(server):
            server.connect()
            self._socket = server.sock
            if self._stopped:
                return "it was stopped"
            server.request("POST", path, body, {"Content-Type": "application/json", "Connection": "close"})
            with server.getresponse() as response:
                if not 200 <= response.status < 300:
                    return f"it answers {response.status}"
                answer = response.read(_LONGEST_BODY)
                if response.length and len(answer) < _LONGEST_BODY:
                    return "its answer is cut short"
                refusal = _refusal(answer)
                return refusal and f"it answers {response.status} with {refusal}"


@cache
def _tls_context() -> ssl.SSLContext:
    """Loading the system's certificates takes longer than a post."""
    return ssl.create_default_context()


_GOOD_WORDS = ("ok", "success", "sent", "accepted")
_BAD_WORDS = ("error", "fail", "failed", "failure", "rejected", "refused", "denied", "unauthorized", "forbidden")


def _refusal(body: bytes) -> str | None:
    """What makes the body of a 2xx a refusal. Its text is never repeated, because it may quote the address.

    WeCom and DingTalk give `errcode`, Feishu `code` or `StatusCode`, Slack's API `ok`, and Teams a sentence.
    """
    text = body.decode("utf-8-sig", errors="replace")
    try:
        answer = from_json(text, allow_partial=True)
    except ValueError:
        answer = None
    answer = answer[0] if isinstance(answer, list) and len(answer) == 1 else answer
    if not isinstance(answer, dict):
        first_word = re.findall("[a-z]*", text.strip().strip('"').lower())[0]
        return (
            "a failed delivery" if "delivery failed" in text.lower() or first_word in ("false", *_BAD_WORDS) else None
        )
    said = {key.lower().replace("_", ""): str(value).lower() for key, value in answer.items()}
    for key in ("ok", "success", "status", "result"):
        is_flag = key in ("ok", "success")
        if said.get(key) in ("false", *_BAD_WORDS) or re.fullmatch(
            "0" if is_flag else "[45][0-9]{2}", said.get(key, "")
        ):
            return f"`{key}` {said[key]}"
    for key in ("error", "errors"):
        if said.get(key, "") not in ("", "none", "false", "0", "[]", "{}", *_GOOD_WORDS):
            return "an error"
    # Some services have their own number for success, and then they also say it in words.
    praised = "true" in (said.get("ok"), said.get("success")) or any(
        said.get(key) in _GOOD_WORDS for key in ("msg", "message")
    )
    for key in ("errcode", "errorcode", "code", "statuscode"):
        code = said.get(key, "")
        number = int(code) if re.fullmatch(r"-?[0-9]{1,12}", code) else 0
        excused = key != "errcode" and (praised or 200 <= number < 300)
        if code in _BAD_WORDS or (number and not excused):
            return f"`{key}` {code}"
    return None
