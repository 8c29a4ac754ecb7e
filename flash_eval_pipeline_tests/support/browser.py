import shutil
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from flash_eval_pipeline_tests.support.needs import need

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-pings"]


@dataclass
class Tab:
    """`page` is Playwright's. `received` has the headers and body of each response, as the network carried them."""

    page: object
    received: list = field(default_factory=list)
    faults: list = field(default_factory=list)

    def overflows(self):
        """Whether the page scrolls sideways."""
        return self.page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")

    def _route(self, route):
        address = urlsplit(route.request.url)
        if address.scheme == "file" and route.request.is_navigation_request():
            return route.continue_()
        if address.hostname in ("127.0.0.1", "localhost"):
            return route.continue_()
        self.faults.append(f"requested {route.request.url}")
        return route.abort()

    def _note(self, response):
        if response.url.startswith("http"):
            redirect = 300 <= response.status < 400
            self.received.append(f"{response.url}\n{response.headers}\n{'' if redirect else response.text()}")


@contextmanager
def chromium():
    """The one on PATH."""
    program = shutil.which("chromium")
    need(program, "chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_QUIET) as browser:
        yield browser


@contextmanager
def open_tab(browser=None, width=1280, height=900, record=False, **options):
    """A tab of `browser`, or of a new one. A console error, a dialog or a request off this machine fails the test.

    A test that provokes an error response takes it out of `tab.faults`. With `record`, `tab.received` is filled.
    """
    with (
        nullcontext(browser) if browser else chromium() as running,
        running.new_context(viewport={"width": width, "height": height}, **options) as context,
    ):
        page = context.new_page()
        page.set_default_timeout(60_000)
        tab = Tab(page)
        page.route("**/*", lambda route: tab._route(route))
        page.on("console", lambda message: message.type == "error" and tab.faults.append(message.text))
        page.on("pageerror", lambda error: tab.faults.append(str(error)))
        page.on("dialog", lambda dialog: (tab.faults.append(f"dialog {dialog.message}"), dialog.dismiss()))
        if record:
            page.on("response", lambda response: tab._note(response))
        yield tab
        assert tab.faults == []
