"""Between a user's report and their next request, their history and state are brought up to date."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from rlrecsys.inference.histories import Histories
from rlrecsys.serving.http.messages import Feedback
from rlrecsys.serving.kept_histories import User
from rlrecsys.serving.models import Loader
from rlrecsys.serving.store.feedback_store import Store
from rlrecsys.serving.store.site_store import Site

GATHERING_SECONDS, MOST_AT_ONCE = 0.05, 10
"""A replica that gets more reports has no time to spare, and its batches of requests share the work."""


class ReadAhead:
    """It only saves time: a request checks what is kept against the store, and reads whatever is missing."""

    def __init__(self, store: Store, loader: Loader) -> None:
        self._store, self._loader, self._thread = store, loader, ThreadPoolExecutor(1, "rlrecsys-read-ahead")
        self._waiting: deque[Feedback] = deque(maxlen=MOST_AT_ONCE + 1)
        self.work: Future[None] | None = None

    def after(self, reports: Iterable[Feedback], site: Site) -> None:
        self._waiting.extend(reports)
        if self.work is None or self.work.done():
            self.work = self._thread.submit(self._work, site)

    def _work(self, site: Site) -> None:
        while self._waiting:
            time.sleep(GATHERING_SECONDS)
            reports = [self._waiting.popleft() for _ in range(len(self._waiting))]
            if len(reports) > MOST_AT_ONCE:
                continue
            lists = self._store.shown({report.impression for report in reports if report.impression})
            names = {row.user for row in lists} | {str(r.user) for r in reports if r.impression is None}
            revision, versions = self._store.versions(names)
            if revision != site.revision:  # somebody may have been erased
                return
            users = defaultdict(list)
            for name in versions:
                users[self._loader.models.for_user(name)].append(User.called(name, site))
            for model, some in users.items():
                kept = model.histories.read(self._store, some, versions)
                histories = Histories.joined(
                    model.recommender.encoder, [each.history for each in kept.values()]
                )
                model.recommender.answering.read_ahead(histories.at())
