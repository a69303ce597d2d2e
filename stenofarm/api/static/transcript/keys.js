// Names the keys that are pressed, and says where each moves the cursor among the words.

/** Such as "Shift+E". Command counts as Control, and a letter of another script by its place. */
export function shortcutOf({ key = "", code, ctrlKey, metaKey, altKey, shiftKey }) {
  const letter = /^[ -~]$/.test(key) ? key.toUpperCase() : /^Key(.)$/.exec(code)?.[1];
  const held = [(ctrlKey || metaKey) && "Control", altKey && "Alt", shiftKey && "Shift"];
  return [...held.filter(Boolean), letter ?? key].join("+");
}

/** Tells whether keys that are pressed in an element are its own, and not the page's. */
export function takesText(element) {
  return Boolean(element.closest("input[type=search], input:not([type]), textarea, dialog"));
}

export function wordAfterKey(key, word, words, isRightToLeft) {
  const ahead = isRightToLeft ? -1 : 1;
  const rowWords = word.row.words;
  const index = {
    ArrowRight: word.index + ahead,
    ArrowLeft: word.index - ahead,
    ArrowDown: rowWords.at(-1).index + 1,
    ArrowUp: words[rowWords[0].index - 1]?.row.words[0].index ?? 0,
    Home: 0,
    End: words.length - 1,
  }[key];
  return words[index] ?? word;
}
