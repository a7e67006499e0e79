-- The columns that the reader must not read. Null where only the reader's grants say which.
alter table tenant_database add column hidden text[];
