import pytest

from tests.support.writable import writable_tenant

SCHEMA = """
create table notes (id serial primary key, owner text not null default 'nobody', body text);
insert into notes (owner, body)
values ('first@example.com', 'a'), ('second@example.com', 'b'), ('second@example.com', 'c');
create table tags (note_id int references notes deferrable initially deferred);
"""


@pytest.fixture
def tenant(deployment):
    return writable_tenant(deployment, SCHEMA)


@pytest.fixture
def writer(tenant):
    return tenant.caller("first@example.com", "writer")
