-- A store as format 1 wrote it. Never change this file: every later version must open it.
BEGIN TRANSACTION;
CREATE TABLE rlrecsys_added (
	item TEXT NOT NULL,
	metadata TEXT NOT NULL,
	PRIMARY KEY (item)
);
INSERT INTO "rlrecsys_added" VALUES('40','{"item":40,"title":"New"}');
CREATE TABLE rlrecsys_blocked (
	item TEXT NOT NULL,
	reason TEXT,
	PRIMARY KEY (item)
);
INSERT INTO "rlrecsys_blocked" VALUES('4','broken');
CREATE TABLE rlrecsys_erased (
	digest TEXT NOT NULL,
	PRIMARY KEY (digest)
);
INSERT INTO "rlrecsys_erased" VALUES('f66a356712d109b9fbcae888a8abdc05');
CREATE TABLE rlrecsys_feedback (
	digest TEXT NOT NULL,
	user TEXT NOT NULL,
	time BIGINT NOT NULL,
	session TEXT,
	impression TEXT,
	item TEXT,
	click BOOLEAN NOT NULL,
	event TEXT,
	dwell DOUBLE,
	rating DOUBLE,
	reward DOUBLE,
	PRIMARY KEY (digest)
);
INSERT INTO "rlrecsys_feedback" VALUES('9709202e090a03088c3ba9a1655fbbf4','ann',1750000005000000,NULL,'i1','9',1,NULL,NULL,NULL,NULL);
CREATE TABLE rlrecsys_impressions (
	impression TEXT NOT NULL,
	user TEXT NOT NULL,
	time BIGINT NOT NULL,
	session TEXT,
	page TEXT,
	model TEXT NOT NULL,
	items TEXT NOT NULL,
	propensities TEXT NOT NULL,
	context TEXT,
	PRIMARY KEY (impression)
);
INSERT INTO "rlrecsys_impressions" VALUES('i1','ann',1750000000000000,'s','home','click-greedy-0123456789ab','["4","9"]','[0.902,0.002]','{"device":"desk"}');
CREATE TABLE rlrecsys_site (
	id INTEGER NOT NULL,
	format INTEGER NOT NULL,
	revision BIGINT NOT NULL,
	lineup TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "rlrecsys_site" VALUES(1,1,4,'{"started_with":"click-greedy-0123456789ab","current":{"model":"click-greedy-0123456789ab","run":"."},"earlier":[],"challenger":null,"share":0.0,"explore":0.1}');
CREATE INDEX ix_rlrecsys_impressions_time ON rlrecsys_impressions (time);
CREATE INDEX ix_rlrecsys_feedback_user ON rlrecsys_feedback (user);
CREATE INDEX ix_rlrecsys_feedback_impression ON rlrecsys_feedback (impression);
CREATE INDEX ix_rlrecsys_feedback_time ON rlrecsys_feedback (time);
COMMIT;
