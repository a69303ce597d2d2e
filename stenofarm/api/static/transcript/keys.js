// Where each key moves the cursor among the words.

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
