"""The rules of each command, which its ``--help`` prints below the options."""

import argparse
import textwrap


def add_epilog(parser: argparse.ArgumentParser, command: str) -> None:
    """Set the parser's epilog. Paragraphs are wrapped here, as argparse would join them."""
    paragraphs = (" ".join(part.split()) for part in _RULES.get(command, "").split("\n\n"))
    parser.epilog = "\n\n".join(textwrap.fill(part, 78, break_on_hyphens=False) for part in paragraphs)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter


_RULES = {
    "init": """
        It never overwrites a project, and the project keeps its own copy of the features.

        A table's columns are shown when labelling, unless --show names some. A column that --show names is not a
        feature; to have it be both, give the same file to --features and to --items. --items is joined to --features
        by id if the features have ids, and otherwise by order. The cosine metric implies --as-is. If the table has a
        label column, teach the same file to record it.

        With --edges, --items lists all the nodes, --features adds node features, and the project supports neither add
        nor predict. Edge lists may also be SNAP, KONECT or Matrix Market files. With --embed, --features adds a
        table's columns to the texts.

        With --embed, the classes' names guide the first suggestions. Names such as top_up_failed and topUpFailed are
        split into words. A name that says nothing is not used: a single letter, a number, or a placeholder such as
        class_2, other or yes. No name is used unless two differ in their words, so level_1 and level_2 need
        --descriptions.

        With --images, subdirectories are searched, links are followed, and names that start with a dot are ignored.

        While items are embedded, their vectors are kept in .NAME.embedding beside the project, which takes a little
        over twice their size on disk. The same command resumes after an interruption, even if items were added,
        edited or reordered meanwhile.
        """,
    "add": """
        Every answer is kept. Give the same kind of input as to init; columns are matched by name. It refuses ids that
        the project has or, without ids, a file that it has had. undo does not remove rows.
        """,
    "predict": """
        A row's id is that of its file, an image's path, or else its number from 0. Its label is empty, with a
        warning, if it has no text or if no label or guess reaches its neighbours. An .npz file is loaded whole, and
        any other is read a chunk at a time.

        A directory of Parquet files gives one output file for each, at the same path within --out. Subdirectories are
        searched, names that start with . or _ are ignored, and a file needs no suffix. Ids must be distinct within a
        file, and are not compared between files. A bad file is named at the end, with exit code 1, and the others are
        done. Do not run two jobs into one directory at the same time.

        With --scheduler, a killed worker's file goes to another. In a project of texts, each worker loads the encoder
        itself, so it needs the Hub, a filled cache, or the model's directory at the same path.
        """,
    "next": """
        The sheet has the columns id, those shown, suggestion, confidence and label. Suggestions start once the model
        knows two classes, from labels, guesses or names.

        A row for a check or a recheck comes with neither its label nor a suggestion, which would bias the answer.
        Answer a recheck even if the label is the same, as that confirms it; a ? keeps the label and ends the rechecks
        of that row. A check that is released stays in the sample, and is the next to be handed out.

        With a goal, it exits with code 4 once the work has ended, and while others hold all the checks that are due.
        """,
    "label-studio-config": """
        Each task's data holds id, every shown column, and item, which is their text joined. Its prediction is the
        suggestion. For images, show a column of URLs and replace the <Text> tag with <Image name="item"
        value="$COLUMN"/>.

        Label Studio can reject an import that suggests a class which its interface lacks. So next and pending warn
        when the project has classes that this command did not list when it last ran.

        In an export, a task that was only skipped counts as skipped, and an annotation without a class is no answer.
        Each annotator counts as a person, such as 'Label Studio 3', and a ground truth replaces their answers. Later
        exports may repeat earlier tasks.
        """,
    "teach": """
        Any row may be taught, pending or not. Teaching a file twice changes nothing. If some of its answers were
        corrected in between, the corrections stay, with a warning. A ? leaves a row's label in place. Pass --overrule
        to change either.

        It records nothing, and names the lines, if it finds an id that is not in the project, two different labels
        from one annotator for one id, an id that a spreadsheet has turned into a number, or rows of an export whose
        label was inferred. It does the same for a spreadsheet's error value, such as #N/A, and for a new label that
        looks like a typo: one that differs from a class only in case, spacing or a number's spelling, or that is a
        spreadsheet's date for a class (02-Jan for 1-2).

        In a project of classes, a first label such as 3.5 or a;b is refused, as numbers or tags may be meant;
        --new-class makes it a class. A number has no unit, and may have a decimal comma. One that can be read in two
        ways, such as 1,250, is refused unless the file's other numbers tell. Tags are joined by ; or come as a list,
        and none, or an empty list, says that a row has no tags.

        It warns of an id that is repeated, of 50 or more answers that are mostly distinct, and of a confidence or
        source column that none of our sheets would have, as the file may hold guesses.

        A column called annotator names the annotator for each answer. A number in a column called weight makes a
        label soft: it pulls on its row that many times as hard as all the row's neighbours together, so the model can
        overrule it. Soft labels vote, by weight, only where no hard one is given. A feature or shown column with one
        of these two names is not read in this way. If a column called answer holds only accept, reject and ignore, as
        Prodigy writes it, only the accepted labels are used.

        An answer without a name, or with --settle, replaces all before it, and is one vote among any later ones.
        --settle refuses a row that another annotator has settled differently, unless --overrule is given.
        Settling a row with the label that it has already confirms that label.

        The answer to a row that was drawn as a check is recorded as a check, unless the row is out for labelling or
        the file only repeats older labels. A check takes no weight. One on which annotators are tied counts as
        skipped until someone settles it.
        """,
    "hint": """
        Guesses are not answers. Their rows are still handed out, an answer always wins, and export calls their labels
        inferred. They may cover any part of the pool. A confidence lies between 0 and 1. undo does not revert
        guesses.

        'Billing.', '**billing**' and 'Label: billing' all count as the class billing. N/A is no guess, nor is -1
        unless that is a class, nor a remark such as a sentence, nor one of a flood of names that each occur once.

        If classes were declared, with init --classes or with classes --add before any guess, any other name is no
        guess. Otherwise it makes a new class, which goes again with these guesses unless it has an answer or was
        renamed. A warning counts the guesses that were not used, and a file in which none names a class is refused.
        """,
    "label": """
        Press the key beside a class, or Enter for the suggestion. Past 32 classes, the keys 1 to 5 are the item's
        most probable classes. Press n or / to type a name, s to skip, u to undo your last answer, and q to quit. A
        new class is made only after you confirm it.

        Type a number and press Enter. A number needs confirmation if it is far from the model's range or from the
        other labels, or if those do not show whether 1,250 has a decimal comma.
        For tags, the keys toggle them and Enter saves them; with none selected,
        Enter accepts the suggestion, and - says that the item has no tags.

        Each answer is on the disk before the next item appears. That item is chosen while you read the current one,
        so it reflects every answer but the last. If the command is killed, those two rows are free again within two
        minutes.
        """,
    "undo": """
        Repeat it to go further back. Without --annotator it reverts the last change of all, and refuses if a named
        annotator made that. With --annotator '' it reverts the last change that was made without a name.

        It refuses to revert a class edit on which a later change depends. When a merge is reverted, answers that were
        given after it stay with the class that they were recorded for.
        """,
    "serve": """
        Each start makes a new token, which is part of the address. To keep one address, so that open pages carry on
        after a restart, set SPARSEHARMONIC_TOKEN to a secret of at least 16 characters. A browser remembers the
        latest token that worked. Another project on the same port takes none of the answers that a browser kept.

        A tab leases the displayed item and two more. It releases them when it switches between Label, Check and a
        search. Otherwise they expire two minutes after the tab is closed, hidden, on another view, or idle for ten
        minutes. If another annotator has taken the displayed item meanwhile, it stays on the screen with a note.

        An image is sent as a new JPEG of at most 768 pixels each way, and at most 20,000 characters of a text are
        shown. A list holds up to 1,000 items. A name or a search may have 200 characters, and a request's body and
        headers 65,536 bytes each.
        """,
    "classes": """
        Each edit is one change, which undo reverts. An answer that uses a former name counts for the present class,
        unless --add or teach --new-class makes that name a class again.
        """,
    "status": """
        Agreement is the fraction of equal pairs among named annotators' latest labels for the same row.

        The JSON always has rows, labelled, skipped, pending, unreached, classes and estimate. Of those, labelled and
        classes count only the answers that train the model. The estimate is null until the model knows two classes,
        and then has error, labels, course, should_stop and current. It is the model's own view of its error, which
        can be several times off; current is false if anything has changed since.

        Once a row is labelled after a suggestion, suggestions says for how many of the latest such rows, up to 50, it
        was right. With a goal, goal has max_error, level, step, remaining, met and text. Once an answer has a name,
        people has labels, agreement, shared and tied.

        Once a check is answered, checked counts the checks, and measured has error, low, high, level, checked, notes
        and current. Its precision, recall and shares give each class a value, low and high. The error is null while
        unanswered checks would bias it, and measured is null while the model has nothing to go on.

        A project of numbers or tags also has target, and tolerance if it has one.
        """,
    "audit": """
        The sheet has the columns id, those shown, given, suggestion, doubt and an empty label. Ties between
        annotators come first, with who said what. Fill in the corrections, and teach it.
        """,
    "export": """
        Rows come in the order of the pool. An answer has the confidence 1. A soft label has the model's confidence,
        or none with --given, and counts as inferred where the model overrules it.

        Numbers come with low and high, between which about 90% of the inferred rows' true values lie. Their
        confidence is the probability of being within the tolerance, and is empty without one.
        """,
    "bench": """
        Every trial starts with no labels and no known classes, and all trials share one graph. Baselines are
        scikit-learn's defaults on standardized features, or on a graph's spectral embedding. They use the same batch
        size, and select by margin after ten random labels, among at most 10,000 rows. Log loss clips probabilities at
        1e-6. A difference is beyond the noise if it passes a one-sided t-test at 95% and exceeds half a point. The
        bands in curve.png are one standard error.

        results.json describes the run in data, source, pool, settings, version and threads, and the shared stages in
        seconds and peak_memory_bytes. Its labels are the label counts that were scored. Under strategies and
        baselines, each trial has each metric, recall by class and classes_found at those counts, rows in query order,
        query_seconds and predict_seconds. Query time includes set-up and any compilation. For a directory, its pools
        holds the scores, and each pool has a subdirectory.

        In an .npz file, features are divided by any number called divisor. Sparse features that are all non-negative
        integers are treated as term counts: they are weighted by (1 + log count) * log(documents / document
        frequency), and compared by cosine.

        With --paper, finished trials are saved, so an interrupted run resumes. Dask workers need this package, but
        not the data.
        """,
}
