"""Visiting the gateway's pages: with bare HTTP and cookies, or with Chromium."""

import html
import re
from contextlib import asynccontextmanager

import httpx2
from playwright.async_api import async_playwright

from tests.support.tools import require


class Visitor:
    def __init__(self, gateway, token=None):
        self.http = httpx2.Client(
            base_url=gateway.url, trust_env=False, verify=False, limits=httpx2.Limits(max_keepalive_connections=0)
        )
        if token:
            assert self.post("/signin", token=token).status_code == 303

    def get(self, path, /, **query):
        return self.http.get(path, params=query or None)

    def text(self, path, /, **query):
        response = self.get(path, **query)
        assert response.status_code == 200, response.text
        return html.unescape(response.text)

    def post(self, path, /, **form):
        csrf = re.search(r'name="csrf" value="(\w+)"', self.get("/signin").text)[1]
        return self.http.post(path, data={"csrf": csrf} | form)


@asynccontextmanager
async def chromium(**options):
    """A page on which any script error or blocked resource fails the test."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=require("chromium"))
        page = await browser.new_page(**options)
        faults = []
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        await browser.close()
        assert not faults
