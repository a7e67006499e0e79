import base64
import json
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.async_api import expect

from tests.console.conftest import MARKUP
from tests.support.client import Caller
from tests.support.web import chromium
from tests.support.writable import commit


@pytest.fixture
async def page(gateway, team):
    """Signed in as the admin, with the keyboard alone."""
    async with chromium(permissions=["clipboard-read", "clipboard-write"]) as page:
        await page.goto(gateway.url)
        await page.get_by_label("Personal token").focus()
        await page.keyboard.insert_text(team.callers["admin"].token)
        await page.keyboard.press("Enter")
        await page.wait_for_url("**/console/connect")
        yield page


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).first.click()


async def go(page, name):
    await page.get_by_role("link", name=name).first.click()


async def test_connect(page, team):
    await page.get_by_label("Name").fill("Laptop")
    await press(page, "Create token")
    await press(page, "Copy")
    await expect(page.get_by_text("Copied")).to_be_visible()
    token = await page.evaluate("navigator.clipboard.readText()")
    link = await page.get_by_role("link", name="Add to Cursor").get_attribute("href")
    entry = json.loads(base64.b64decode(parse_qs(urlsplit(link).query)["config"][0]))
    assert entry["headers"] == {"Authorization": f"Bearer {token}"}
    assert Caller(entry["url"], token).rows("select id from things") == [[1]]

    await go(page, "Tokens")
    assert token not in await page.content()
    page.once("dialog", lambda dialog: dialog.accept())
    await page.get_by_role("row", name="Laptop").get_by_role("button").click()
    await expect(page.get_by_role("row", name="Laptop")).to_contain_text("revoked")


async def test_approve(page, team):
    statement = f"update things set name = '{MARKUP}{team.tenant.name}'"
    await go(page, "Approvals")
    await expect(page.get_by_text(statement)).to_be_visible()
    await expect(page.get_by_text("Update on things")).to_be_visible()
    await press(page, "Approve")
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert commit(team.callers["writer"], statement=statement)["committed"]


async def test_hand_off_and_review(page, team):
    writer = team.callers["writer"]
    await go(page, "Tasks")
    await go(page, MARKUP)
    await press(page, "Take this task")
    await page.get_by_label("What is left").fill("The tests")
    assert writer.fail("claim_task", task_id=team.task_id)["error"] == "lease_held"
    await page.get_by_label("Hand to").select_option(f"writer.{team.tenant.name}@example.com")
    await press(page, "Hand over")
    await expect(page.get_by_text("handed to writer")).to_be_visible()

    writer.call("complete_task", task_id=team.task_id, lease=writer.call("claim_task")["lease"], summary="Tested")
    await page.reload()
    await expect(page.get_by_text("signature verified")).to_be_visible()
    await press(page, "Accept")
    await press(page, "Reopen")
    await press(page, "Unassign")
    await press(page, "Take this task")
    await page.get_by_label("What you did").fill("Checked again")
    await press(page, "Complete")
    await expect(page.get_by_text("Number 2 in this tenant's chain")).to_be_visible()


async def test_audit(page, team):
    for number in range(55):
        team.callers["reader"].rows(f"select {number} as probe")
    await go(page, "Audit log")
    await page.get_by_role("textbox", name="Tool").fill("query")
    await press(page, "Filter")
    await expect(page.locator("tbody tr")).to_have_count(50)
    await go(page, "Older")
    await expect(page.locator("tbody tr")).to_have_count(5)
    await expect(page.locator("tbody tr").last).to_contain_text("select 0 as probe")
    async with page.expect_download() as download:
        await go(page, "Export CSV")
    assert (await (await download.value).path()).read_text().count("as probe") == 55
    await go(page, "Usage")
    await expect(page.get_by_role("row", name="query")).to_contain_text("55")


async def test_the_first_tab_offers_to_skip_the_menu(page):
    await page.wait_for_load_state()
    await page.keyboard.press("Tab")
    await expect(page.get_by_role("link", name="Skip to content")).to_be_focused()
    await page.keyboard.press("Enter")
    await page.keyboard.press("Tab")
    await expect(page.get_by_label("Name")).to_be_focused()
