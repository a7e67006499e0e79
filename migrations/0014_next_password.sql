-- Sealed. It is stored before the reader's role gets it, so that a rotation can stop anywhere and lose no password.
alter table tenant_database add column next_password text;
