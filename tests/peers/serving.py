"""A server in this process, OpenEnv's own client, and a person at the page."""

import json
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from jaxrl_games.policies.matchup import MatchupOptions
from jaxrl_games.serve import address, server  # before openenv, which then does without Gradio
from jaxrl_games.serve.table import Table

# isort: split
from openenv import GenericEnvClient
from selenium.webdriver.support.ui import Select, WebDriverWait
from websockets.sync.client import connect


@contextmanager
def serving(game, opponents="", seat=None, data=None, clients=40, **terms):
    table = Table(MatchupOptions(str(opponents), game, **terms), seat, data)
    with address.reserved("127.0.0.1", 0) as socket:
        ready, url = server.prepared(table, clients, socket), address.url(socket)
        (thread := threading.Thread(target=ready.run, args=([socket],))).start()
        try:
            yield SimpleNamespace(
                name=table.name,
                table=table,
                url=url,
                client=lambda: GenericEnvClient(url).sync(),
                socket=lambda path="/ws", **options: connect("ws" + url[4:] + path, proxy=None, **options),
            )
        finally:
            ready.should_exit = True
            thread.join()


def say(client, reply):
    return client.step({"message": reply if isinstance(reply, str) else json.dumps(reply)})


def ask(socket, kind, data=None):
    socket.send(json.dumps({"type": kind} | ({} if data is None else {"data": data})))
    return json.loads(socket.recv(30))


class Person:
    def __init__(self, browser, url, seed):
        self.browser = browser
        browser.get_log("browser")
        browser.get(url)
        self.find("#seed").send_keys(str(seed))
        self.click("#deal button")

    def find(self, selector):
        WebDriverWait(self.browser, 60, 0.05).until(lambda b: b.find_elements("css selector", "[aria-busy=false]"))
        return self.browser.find_element("css selector", selector)

    def click(self, selector):
        self.find(selector).click()

    def text(self, selector):
        return self.find(selector).get_attribute("textContent")

    def options(self, name):
        return self.browser.execute_script("return [...arguments[0]].map(o => o.text)", self.find(f'[name="{name}"]'))

    def fill(self, **values):
        """True ticks a box."""
        for name, value in values.items():
            control = self.find(f'[name="{name}"]')
            if value is True:
                control.click()
            elif control.tag_name == "select":
                Select(control).select_by_visible_text(value)
            else:
                control.send_keys(value + "\t")

    def complaints(self):
        """Script errors, and anything that the content security policy had to block."""
        return [entry["message"] for entry in self.browser.get_log("browser")]
