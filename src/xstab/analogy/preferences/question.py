"""A preference, put as a question for reasons: why this item's score, and not the other's?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from xstab._utils.types import Input, Model
from xstab.analogy.cases.bank import Bank
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.known import KnownPreferences
from xstab.analogy.cases.readers import Amounts
from xstab.analogy.options import as_max_columns, as_n_reasons
from xstab.analogy.reasons.contrasts import ListedContrast, PreferenceContrast
from xstab.analogy.reasons.inquiry import Inquiry
from xstab.analogy.reasons.judges import Judge, ModelJudge, TableJudge
from xstab.analogy.reasons.results import Reasons
from xstab.analogy.reasons.telling import Teller
from xstab.analogy.reasons.wording import Names, Wording
from xstab.analogy.words import item_name


@dataclass(frozen=True, eq=False)
class PreferenceQuestion:
    """`items` holds the preferred item and the other, aligned to the table. `given` holds them as they came."""

    encoding: Encoding
    items: pd.DataFrame
    given: tuple[Input, Input]
    known: KnownPreferences
    model: Model

    def item_names(self, noun: str | None = None) -> list[str]:
        fallbacks = (f"the {ordinal} {noun or 'item'}" for ordinal in ("first", "second"))
        return [item_name(item, fallback, noun) for item, fallback in zip(self.given, fallbacks, strict=True)]

    def reasons(self, max_columns: int, k: int, names: Names | None, noun: str | None) -> Reasons:
        max_columns = as_max_columns(max_columns)
        k = as_n_reasons(k)
        wording = Wording(self.encoding, names, noun)
        bank = Bank(self.encoding, self.items)
        rows = bank.unlike_the_new()
        judge: Judge
        if self.model is None:
            standings = self.known.standings()
            rows = rows[~np.isnan(standings[rows])]
            judge = TableJudge(bank, standings, None, rows, None)
            y = np.concatenate([standings, judge.judged[bank.n_known :]])
        else:
            judge = ModelJudge(bank, Amounts(self.model))
            y = None
            if judge.judged[-2] <= judge.judged[-1]:
                raise ValueError("The model does not prefer c to d, so there is no reason why it does. Swap them.")
        contrast = PreferenceContrast() if self.known.listed is None else ListedContrast(self.known.listed)
        inquiry = Inquiry(bank, judge, contrast, y, rows, bank.n_known + 1, None, max_columns, k)
        return Teller(inquiry, wording, self.item_names(noun)).reasons(versus=None)
